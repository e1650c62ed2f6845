"""Text and conversations as windows of tokens."""
