"""A trainer's connection to its daemon, and `attach` on top of it."""
