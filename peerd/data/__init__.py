"""Readers that turn a site's files into batches."""
