"""A task's own file, and the files that go to every member with it."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open

from peerd.config.settings import Config
from peerd.errors import ConfigError
from peerd.task.language import TextData
from peerd.task.linear import EXACT, LinearModel
from peerd.task.parse import decode_text
from peerd.task.schema import Task
from peerd.task.transformers import TransformersModel

MAX_SETTINGS_BYTES = 1 << 20


def read_settings(name: str) -> tuple[str, str]:
    """The text of a task or invitation file (- is standard input), and its name for messages."""
    source = "standard input" if name == "-" else name
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            raw = file.read(MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{source}: {error.strerror}; check the file's name.") from None
    if len(raw) > MAX_SETTINGS_BYTES:
        raise ConfigError(f"{source} is over {MAX_SETTINGS_BYTES} bytes; check the file's name.")
    return decode_text(raw, source), source


def attachments(
    task: Task, folder: Path, data: Path | None, weights: Path | None, config: Config | None = None
) -> dict[str, bytes]:
    """The files that go to every member with a task that lies in `folder`.

    `config` is the owner's.
    """
    config = config or Config()
    if weights and isinstance(task.model, LinearModel):
        raise ConfigError(f"First weights have no effect {EXACT}; leave them out.")
    files = {"weights": read_weights(weights)} if weights else {}
    if isinstance(task.model, TransformersModel):
        from peerd.data.base_model import PIN_ROLE, make_pin

        files[PIN_ROLE] = msgspec.json.encode(make_pin(task.model.pretrained, config.model_folders))
    elif isinstance(task.data, TextData):
        from peerd.data.text.tokenizer import tokenizer_file

        if (tokenizer := tokenizer_file(task, folder, data, config.encoding)) is not None:
            files["tokenizer"] = tokenizer
    if weights:
        from peerd.data.warm_start import exported_with, inherited_files

        if earlier := exported_with(weights):
            remedy = (
                "to use the weights for something else, save them into a file of their own "
                "with safetensors' load_file and save_file"
            )
            files |= inherited_files(task, earlier, f"the model in {weights}", remedy)
    return files


def write_files(files: Mapping[str, bytes], folder: Path) -> dict[str, Path]:
    """A task's files as paths, which is how readers and models take them."""
    for role, content in files.items():
        (folder / role).write_bytes(content)
    return {role: folder / role for role in files}


def read_weights(path: Path) -> bytes:
    try:
        with safe_open(path, "numpy"):
            return path.read_bytes()
    except (SafetensorError, OSError):
        raise ConfigError(
            f"{path} is not a readable safetensors file; give one that `peerd export` or "
            "safetensors.torch.save_model wrote."
        ) from None
