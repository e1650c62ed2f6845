"""The published model that a task tunes: which files it has, and whether a site has the same.

The owner attaches a `Pin` to the task, with the SHA-256 of each file. A site takes the files from a
folder of its own, its hub cache or the hub. transformers is shown only files that match the pin,
so it never meets a repository's code, pickles or adapters.
"""

import importlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec

from peerd.data.hub import WEIGHTS, cached_file, published_file, published_names
from peerd.errors import ConfigError, PeerdError, printable
from peerd.extras import install_command
from peerd.store.files import file_digest

PIN_ROLE = "base"  # among the task's attached files
CONFIG, INDEX, TOKENIZER = "config.json", f"{WEIGHTS}.index.json", "tokenizer.json"
SETTINGS = (
    *(CONFIG, "generation_config.json", "chat_template.jinja"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
)
# What transformers builds a tokenizer from, where there is no tokenizer.json.
VOCABULARIES = (
    *("vocab.txt", "vocab.json", "merges.txt"),
    *("tokenizer.model", "spiece.model", "spm.model", "sentencepiece.bpe.model"),
)
SHARD = re.compile(r"\w[\w.-]{0,200}\.safetensors", re.ASCII)
COMMIT = r"\A[0-9a-f]{40}\Z"

Folders = Mapping[str, str]  # a site's own copies, by the name that a task gives


class Pin(msgspec.Struct, frozen=True):
    files: dict[str, str]  # name -> SHA-256
    commit: Annotated[str, msgspec.Meta(pattern=COMMIT)] | None = None  # on the hub

    def __post_init__(self) -> None:
        known = {*SETTINGS, *VOCABULARIES, TOKENIZER}
        if CONFIG not in self.files or not all(n in known or is_weights(n) for n in self.files):
            raise ValueError("it lists other files than a model's")


class ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]


def is_weights(name: str) -> bool:
    return name == INDEX or SHARD.fullmatch(name) is not None


def make_pin(name: str, folders: Folders) -> Pin:
    """Of the model as this site has it. What the site lacks is fetched."""
    source, commit = folders.get(name, name), None
    snapshot = published_file(source, CONFIG).parent
    if not source.startswith("/"):
        commit = snapshot.name  # so that all the files are of one version
    present = {path.name for path in snapshot.iterdir() if path.is_file()}
    # A whole copy needs no hub, which would refuse even to say what a gated model lacks.
    if commit and not _is_whole(present):
        source = _at_commit(name, commit)
        present = published_names(source, [*SETTINGS, TOKENIZER, *VOCABULARIES, WEIGHTS, INDEX])
    vocabularies = [TOKENIZER] if TOKENIZER in present else VOCABULARIES
    if not present & {WEIGHTS, INDEX}:
        published_file(source, WEIGHTS)  # says whether they are absent, or only a pickle
    if not present & set(vocabularies):
        raise ConfigError(f"{source} has no {TOKENIZER}; save the model's tokenizer beside it.")
    # The weights come last, so that a copy which has them is whole.
    names = [n for n in (*SETTINGS, *vocabularies) if n in present]
    paths = {
        n: published_file(source, n) for n in [*names, WEIGHTS if WEIGHTS in present else INDEX]
    }
    paths |= {n: published_file(source, n) for n in _shards(paths)}
    return Pin({n: _digest(path) for n, path in paths.items()}, commit)


def _is_whole(present: set[str]) -> bool:
    return {TOKENIZER, "tokenizer_config.json"} <= present and bool(present & {WEIGHTS, INDEX})


def _at_commit(name: str, commit: str | None) -> str:
    return f"{name.partition('@')[0]}@{commit}" if commit else name


def _shards(paths: Mapping[str, Path]) -> list[str]:
    if INDEX not in paths:
        return []
    try:
        index = msgspec.json.decode(paths[INDEX].read_bytes(), type=ShardIndex)
    except msgspec.DecodeError:
        raise ConfigError(f"{paths[INDEX]} is not a list of shards; fetch it again.") from None
    shards = sorted(set(index.weight_map.values()))
    if stranger := next((name for name in shards if not SHARD.fullmatch(name)), None):
        raise ConfigError(
            f'{paths[INDEX]} lists "{printable(stranger, 80)}", and peerd reads only safetensors '
            "files beside it; save the model again with save_pretrained."
        )
    return shards


def _digest(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError as error:
        raise ConfigError(
            f"Cannot read {path} ({error.strerror}); check its permissions."
        ) from None


class BaseModel:
    """A site's view of the pinned model. `attached` are the task's files, or an export's."""

    def __init__(self, name: str, attached: Mapping[str, Path], folders: Folders) -> None:
        if PIN_ROLE not in attached:
            raise ConfigError(
                f"The digests of {name} are not attached to this task; "
                "its owner must publish it with `peerd create` or `peerd task publish`."
            )
        try:
            self.pin = msgspec.json.decode(attached[PIN_ROLE].read_bytes(), type=Pin)
        except msgspec.DecodeError as error:
            raise ConfigError(
                f"The task's digests of {name} cannot be read ({printable(str(error), 100)}); "
                "its owner must publish it again."
            ) from None
        self.name, self._attached, self._source = name, attached, folders.get(name, name)

    def settings(self) -> dict[str, Path]:
        """Every file but the weights, by the role under which an export keeps it."""
        return {f"{PIN_ROLE}/{n}": self._file(n) for n in self.pin.files if not is_weights(n)}

    @contextmanager
    def opened(self, *, weights: bool = False) -> Iterator[tuple[Any, Path]]:
        """The transformers library, and a folder of links to the checked files."""
        transformers = import_extra("transformers")
        paths = {n: self._file(n) for n in self.pin.files if weights or not is_weights(n)}
        if absent := set(_shards(paths)) - set(paths):
            raise ConfigError(f"The task does not pin {min(absent)}; its owner must publish again.")
        with tempfile.TemporaryDirectory(prefix="peerd-base-") as folder, quiet(transformers):
            for name, path in paths.items():
                Path(folder, name).symlink_to(path.absolute())
            try:
                yield transformers, Path(folder)
            except (PeerdError, MemoryError):
                raise
            except Exception as error:  # its loaders raise whatever their parsers do
                cause = str(error).strip().partition("\n")[0].replace(folder, self.name)
                raise ConfigError(
                    f"transformers {transformers.__version__} cannot open {self.name} "
                    f"({printable(cause, 250).rstrip('.')}); check its files, or choose another."
                ) from None

    def _file(self, name: str) -> Path:
        for path in self._copies(name):
            if _digest(path) == self.pin.files[name]:
                return path
        raise ConfigError(
            f"{path} is not the {name} of {self.name} that the task pins by digest; get the "
            "owner's copy of the model, and name its folder under [model_folders] in config.toml."
        )

    def _copies(self, name: str) -> Iterable[Path]:
        if kept := self._attached.get(f"{PIN_ROLE}/{name}"):
            yield kept
        elif self._source.startswith("/"):
            yield published_file(self._source, name)
        else:
            if cached := cached_file(self._source, name):  # a later version may have the same file
                yield cached
            yield published_file(_at_commit(self._source, self.pin.commit), name)

    def config(self) -> Any:
        with self.opened() as (transformers, folder):
            given = transformers.PreTrainedConfig.get_config_dict(folder)[0]
            kind = printable(str(given.get("model_type")), 60)
            if "quantization_config" in given:
                raise ConfigError(
                    f"{self.name} is quantized, which peerd cannot tune; name the original model."
                )
            if kind not in transformers.CONFIG_MAPPING:
                cause = "needs its repository's code, which peerd never runs"
                raise ConfigError(
                    f"{self.name} {cause if 'auto_map' in given else 'is of an unknown type'}: "
                    f'transformers {transformers.__version__} has no "{kind}"; '
                    "upgrade transformers, or choose another model."
                )
            return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)

    def tokenizer(self) -> Any:
        config = self.config()
        with self.opened() as (transformers, folder):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, config=config, trust_remote_code=False
            )
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ConfigError(
                f"The tokenizer of {self.name} does not run on the tokenizers library; "
                f"choose a model that has a {TOKENIZER}."
            )
        return tokenizer


def import_extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ConfigError(
            f"The task's model needs {name}, which cannot be imported ({printable(str(error))}); "
            f"run `{install_command('transformers')}`."
        ) from None


@contextmanager
def quiet(transformers: Any) -> Iterator[None]:
    """Without progress bars, and without reports on a new last layer, which is expected."""
    logs = transformers.utils.logging
    level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()
