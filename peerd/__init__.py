"""Peer-to-peer training with secure aggregation."""

__version__ = "0.1.0"
