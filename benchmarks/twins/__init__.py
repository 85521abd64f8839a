"""PyTorch versions of the networks: peers for timing, and independent checks of the maths."""
