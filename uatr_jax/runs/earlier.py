"""Goes when `inference/` no longer calls it: `RunDir.config` is already current."""

current = dict
