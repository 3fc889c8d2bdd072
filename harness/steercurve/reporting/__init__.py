"""Terminal tables, figures and HTML. Never imports torch."""
