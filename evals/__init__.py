"""Built-in behaviours and capability sets, one folder each."""
