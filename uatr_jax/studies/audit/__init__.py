"""Says whether a dataset and its split can be trusted."""
