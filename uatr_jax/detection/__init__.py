"""Finding targets in whole scenes: the PSO detector, from its settings to its report."""
