"""Text and figures for `compare` and `history`."""
