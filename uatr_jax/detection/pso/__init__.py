"""The PSO paper's detector: hand-made cues, fused with weights that a swarm finds."""
