"""Messages and the round machine, without I/O."""
