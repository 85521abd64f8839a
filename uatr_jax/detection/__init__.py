"""Finding targets in images of any size: two detectors, and all that they share."""
