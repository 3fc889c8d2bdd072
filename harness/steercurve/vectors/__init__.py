"""The vector: extraction, stability gate, confound audit and file formats."""
