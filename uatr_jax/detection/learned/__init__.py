"""The learned detector: a pretrained backbone, and a light head for boxes and classes."""
