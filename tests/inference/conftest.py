from tests.support.trained_homes import held_out, home

__all__ = ["held_out", "home"]
