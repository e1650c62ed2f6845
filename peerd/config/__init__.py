"""A site's own settings and policy."""
