"""From prepared clips to batches: `Source -> split -> features`."""
