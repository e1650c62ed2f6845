"""Images from folders, label tables and arrays. Only `examples` needs torch."""
