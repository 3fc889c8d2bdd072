"""Per-item scores to tables, verdicts, rankings and comparisons. Never imports torch."""
