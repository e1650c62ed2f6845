"""The WebRTC lane: frames over data channels, across NATs."""

from peerd.net.webrtc.ice import IceSettings
from peerd.net.webrtc.internals import tuning_problem
from peerd.net.webrtc.lane import WebRtcLane

__all__ = ["IceSettings", "WebRtcLane", "tuning_problem"]
