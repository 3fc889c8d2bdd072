"""Intervals and tests: arrays in, arrays out."""
