"""The arithmetic of a round: fixed point, masks and means."""
