"""What config.toml accepts and refuses."""

import pytest

from peerd.config.settings import parse_config
from tests.support.refusals import refusal


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('signaling = "https://example.org"', "not a WebSocket URL"),
        ('signaling = "ws://example.org:99999"', "not a WebSocket URL"),
        ('signaling = "ws://[::1"', "not a WebSocket URL"),
        ('signaling = "ws://10.0.0.256"', "not a WebSocket URL"),
        ('metrics_listen = "9750"', "not a host and a port"),
        ('data = "C:\\Users\\me"', "single quotes"),
        ('data = ""', 'data is ""'),
        ('[network]\nbind = ["localhost:80"]', "line 2: network.bind lists"),
        ('[network]\nadvertise = ["example.org"]', "host:port"),
        ("[network]\nport_range = [6000, 5000]", "the first and the last port"),
        ("[network]\ndirect_port = 70000", "at most 65535"),
        ("[network]\ndirect = false\ndirect_port = 7000", "has no effect"),
        ("[network]\ndirect = false\nrelay = false\nwebrtc = false", "every lane off"),
        ('[worker]\ndevice = "gpu"', "unknown device"),
        ('[policy]\nmembers = ["ABCD-1234"]', "whole fingerprints"),
        ("[policy]\ndelta = 1e-6", "without max_epsilon"),
        ("[netwrok]", 'the nearest is "network"'),
    ],
)
def test_a_config_is_checked_as_well(text, expected):
    assert expected in refusal(text, parse_config)


def test_a_full_config_loads():
    text = """
    signaling = "wss://signal.example.org/peerd"
    metrics_listen = "[::1]:9750"
    [network]
    bind = ["10.0.0.5", "::"]
    advertise = ["a.example.org:7000", "[2001:db8::1]:7000"]
    port_range = [50000, 50000]
    """
    assert parse_config(text, "c").network.port_range == (50000, 50000)
