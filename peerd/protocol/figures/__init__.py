"""Pooled figures: the cohort and each round's scores, summed over one roster for a whole task."""
