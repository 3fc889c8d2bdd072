"""The nouns that every other package speaks, and the little plumbing that they share."""
