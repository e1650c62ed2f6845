"""Links between members: signaling, lanes and flow control."""
