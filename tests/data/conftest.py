from tests.support.opening import opened, refused

__all__ = ["opened", "refused"]
