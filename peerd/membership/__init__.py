"""Keys, seats, invitations and the owner's signed statements."""
