"""Tables as people save them. Only `examples` needs torch."""
