"""The long-running node: its lifecycle, its worker and its local API."""
