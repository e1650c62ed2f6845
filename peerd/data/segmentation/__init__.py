"""Images paired with their masks. Only `examples` needs torch."""
