"""The dashboard: a read-only page on loopback that shows one node."""
