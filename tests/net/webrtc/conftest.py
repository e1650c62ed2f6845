from tests.support.webrtc_lanes import lanes

__all__ = ["lanes"]
