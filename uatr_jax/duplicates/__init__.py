"""The search for copies and pieces among recordings, images and rows of an array."""
