"""Built-in off-target probes, one folder each."""
