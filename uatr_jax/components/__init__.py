"""Registers, checks and builds the components that a config names, ours and the user's."""
