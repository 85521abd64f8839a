"""The parts that a config names, ours and the user's: registering, checking and building them."""
