"""Work across many runs or none: sweeps, their reports, and audits of a dataset."""
