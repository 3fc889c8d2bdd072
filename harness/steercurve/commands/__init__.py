"""The commands: argument handling only, with heavy imports left until one runs."""
