"""Models that score an answer from 0 to 1, one kind to a file."""
