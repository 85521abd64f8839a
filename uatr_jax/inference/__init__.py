"""Putting a finished run to work: predicting, evaluating and exporting."""
