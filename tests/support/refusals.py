"""What every refusal of a task or a config must have."""

import pytest

from peerd.errors import ConfigError
from peerd.task.parse import parse_task


def refusal(text, parse=parse_task):
    with pytest.raises(ConfigError) as caught:
        parse(text, "my.toml")
    message = str(caught.value)
    assert message.startswith("my.toml") and message.isprintable() and len(message) < 600
    assert "; " in message, "every refusal gives a fix"
    return message
