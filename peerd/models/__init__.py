"""The models that a task can name."""
