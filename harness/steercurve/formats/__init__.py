"""Stored things: run folders, and vector files and adapters, steercurve's and other tools'."""
