"""Items to requests, and responses to per-item scores."""
