"""How a vector is found, and the checks that say whether to believe it."""
