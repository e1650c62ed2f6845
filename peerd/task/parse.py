"""Turn the text of a task or config into its checked form."""

import tomllib

import msgspec

from peerd.errors import ConfigError
from peerd.task.config import Config
from peerd.task.schema import Task


def decode_text(raw: bytes, source: str) -> str:
    """The text of a settings file, whichever editor saved it."""
    return raw.decode("utf-8-sig")


def parse_task(text: str, source: str) -> Task:
    try:
        return msgspec.convert(tomllib.loads(text), Task)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise ConfigError(f"{source}: {error}") from None


def parse_config(text: str, source: str) -> Config:
    try:
        return msgspec.convert(tomllib.loads(text), Config)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise ConfigError(f"{source}: {error}") from None
