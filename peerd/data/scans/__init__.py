"""Files of pictures and scans: finding them, reading them, and fitting them to a model's grid.

An export carries a copy of this package, so it imports neither torch nor the rest of peerd.
"""
