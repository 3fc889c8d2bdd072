"""A run against a pinned baseline, and many runs over time."""
