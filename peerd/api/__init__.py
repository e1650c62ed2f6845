"""The schemas of the local socket and the trainer's socket, and the former's client."""
