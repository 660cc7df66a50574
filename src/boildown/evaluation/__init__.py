"""Fixed protocols that say what a set is worth."""
