"""The signaling server: presence, signed offers, STUN and an optional relay."""
