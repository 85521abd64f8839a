"""How far a prediction can be trusted: calibration, novelty, and the band of a recording."""
