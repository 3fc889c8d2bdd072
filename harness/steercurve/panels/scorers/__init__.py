"""Scorers of generated text. Each sees the answer alone, without the model's reasoning."""
