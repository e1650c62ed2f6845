"""A study's pooled figures: each site's terms, and what their sum says."""
