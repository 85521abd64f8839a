"""From prepared clips to batches: `Dataset -> split -> features`."""
