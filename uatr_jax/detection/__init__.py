"""The PSO detector: cues, their fusion by a particle swarm, and scored boxes."""
