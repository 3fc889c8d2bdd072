"""Labels: which answers to ask about, who gives them, the file that keeps them, and what they do to a run's marks."""
