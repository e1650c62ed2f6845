"""What the daemon and the signaling server both run on. It knows nothing of swarms."""
