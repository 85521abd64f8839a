"""Networks to compare the papers' networks with."""
