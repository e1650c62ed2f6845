"""Measurements. A regular package, or the one of this name that opacus installs would hide it."""
