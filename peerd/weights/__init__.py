"""A model's layout and values, as the daemon holds them, without torch."""
