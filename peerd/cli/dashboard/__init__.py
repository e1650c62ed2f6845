"""The dashboard: a read-only page on loopback that shows one node."""

from peerd.cli.dashboard.server import serve_in_background

__all__ = ["serve_in_background"]
