"""The model, its tokenisation and hooks: answers requests under settings."""
