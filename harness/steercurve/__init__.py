"""What a steering vector buys and what it costs."""
