"""Models kept outside the rounds: saved versions in a home, and exports anywhere.

Both are a folder with a manifest, the task, the weights and the files attached to the task.
Neither has any effect on the swarm's head.
"""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import msgspec

from peerd import __version__
from peerd.api.reports import RoundReport
from peerd.config.home import Home
from peerd.errors import PeerdError, printable
from peerd.store.checkpoints import LOCAL, MODEL, StoredModel, best_model, current_model, task_model
from peerd.store.files import (
    Damaged,
    file_digest,
    hand_over,
    listing,
    make_folder,
    read_record,
    sync,
    write_record,
)
from peerd.store.round_log import read_rounds
from peerd.task.parse import parse_task

WORKING = "working"  # the swarm's newest model
BEST = "best"  # its round with the lowest held-out loss, unless a saved version has this name
MANIFEST, TASK = "peerd.json", "task.toml"
MAX_NAME_CHARACTERS = 64

_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_NAME_CHARACTERS - 1}}}")
FileName = Annotated[str, msgspec.Meta(pattern=rf"\A{_NAME.pattern}\Z")]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    peerd: str
    time: float
    task: str
    task_version: int
    round: int
    model_digest: str
    statistics: list[float]
    weights: FileName
    whole: bool  # whether the weights hold frozen tensors too
    files: dict[str, FileName]  # by role
    sha256: dict[FileName, str]
    rounds: list[RoundReport]
    local: FileName | None = None  # of a saved version: the site's own state
    local_tensors: list[str] = []  # of an export: those of its weights that were never shared


class Version(msgspec.Struct, frozen=True):
    stored: StoredModel
    rounds: list[RoundReport]  # as far as this site saw them
    name: str = WORKING
    whole: bool = False


def open_version(home: Home, name: str | None = None, round: int | None = None) -> Version:
    """The named model; by default the one that `peerd model load` chose."""
    name = name or chosen(home)
    if name not in (WORKING, BEST) or is_saved(home, name):
        return read_folder(_existing(home, name))
    stored = best_model(home) if name == BEST else current_model(home, round)
    return _with_rounds(home, stored, name)


def of_task(home: Home, task_version: int, round: int | None = None) -> Version:
    """A model of any task that this home has run; by default its best."""
    return _with_rounds(home, task_model(home, task_version, round), WORKING)


def _with_rounds(home: Home, stored: StoredModel, name: str) -> Version:
    seen = read_rounds(home, stored.task_version)
    return Version(stored, [report for report in seen if report.round <= stored.round], name)


def saved(home: Home) -> dict[str, Manifest | None]:
    """Each saved version by name, with None for one that is damaged."""
    found: dict[str, Manifest | None] = {}
    for folder in filter(Path.is_dir, listing(home.models)):
        try:
            found[folder.name] = read_record(folder / MANIFEST, Manifest)
        except (Damaged, FileNotFoundError):
            found[folder.name] = None
    return found


def is_saved(home: Home, name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and os.path.isdir(home.models / name)


def chosen(home: Home) -> str:
    return read_record(home.chosen_model, str) if home.chosen_model.exists() else WORKING


def choose(home: Home, name: str) -> Version:
    version = open_version(home, name)
    write_record(home.chosen_model, name)
    return version


def save(home: Home, name: str, version: Version) -> None:
    if name == WORKING or not _NAME.fullmatch(name):
        raise PeerdError(
            f"'{printable(name)}' cannot name a version; use up to {MAX_NAME_CHARACTERS} letters,"
            f" digits, dots and dashes, and not '{WORKING}'."
        )
    if is_saved(home, name):
        raise PeerdError(f"'{name}' is already saved; choose another name, or delete it first.")
    with new_folder(make_folder(home.models) / name) as draft:
        hand_over(draft)
        shutil.copyfile(version.stored.weights, draft / MODEL)
        seal(draft, version, MODEL, version.stored.files, whole=False)
        for path in draft.iterdir():
            hand_over(path)


def delete(home: Home, name: str) -> None:
    if name == WORKING:
        raise PeerdError("The working model is the swarm's; only saved versions can be deleted.")
    folder = _existing(home, name)
    if chosen(home) == name:
        home.chosen_model.unlink()
    shutil.rmtree(folder)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A draft that becomes `path` once it is whole. `path` must be absent or empty."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise PeerdError(f"{path} exists and is not an empty folder; name a new one.")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=path if path.exists() else path.parent, prefix=".draft."))
    try:
        yield draft
        for file in (*draft.rglob("*"), draft):
            sync(file)
        if draft.parent != path:
            draft.rename(path)
        else:  # it may be a mount point or a shell's working directory, so it must stay
            for file in sorted(draft.iterdir(), key=lambda file: file.name == MANIFEST):
                file.rename(path / file.name)
        sync(draft.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def seal(
    folder: Path,
    version: Version,
    weights: str,
    files: Mapping[str, Path],
    *,
    whole: bool,
    local_tensors: Sequence[str] = (),
) -> None:
    """Add the task, its files and the manifest to a folder that holds the weights."""
    stored = version.stored
    (folder / TASK).write_bytes(stored.task_text.encode())
    names = {role: f"attached-{index}" for index, role in enumerate(files)}
    for role, name in names.items():
        shutil.copyfile(files[role], folder / name)
    sealed, local = [TASK, weights, *names.values()], None
    if stored.local and not whole:
        shutil.copyfile(stored.local, folder / (local := LOCAL))
        sealed.append(local)
    manifest = Manifest(
        peerd=__version__,
        time=time.time(),
        task=stored.task.name,
        task_version=stored.task_version,
        round=stored.round,
        model_digest=stored.model_digest,
        statistics=stored.statistics,
        weights=weights,
        whole=whole,
        files=names,
        sha256={name: file_digest(folder / name) for name in sealed},
        rounds=version.rounds,
        local=local,
        local_tensors=list(local_tensors),
    )
    write_record(folder / MANIFEST, manifest)


def read_folder(folder: Path) -> Version:
    if not (folder / MANIFEST).is_file():
        raise PeerdError(f"{folder} holds no {MANIFEST}; name a folder that `peerd export` wrote.")
    manifest = read_record(folder / MANIFEST, Manifest)
    for name in filter(None, (TASK, manifest.weights, manifest.local, *manifest.files.values())):
        if not (folder / name).is_file() or file_digest(folder / name) != manifest.sha256.get(name):
            raise Damaged(f"{folder / name} is missing or was changed; copy the folder again.")
    text = (folder / TASK).read_bytes().decode(errors="replace")
    stored = StoredModel(
        task=parse_task(text, str(folder / TASK)),
        task_text=text,
        task_version=manifest.task_version,
        round=manifest.round,
        model_digest=manifest.model_digest,
        weights=folder / manifest.weights,
        statistics=manifest.statistics,
        files={role: folder / name for role, name in manifest.files.items()},
        local=folder / manifest.local if manifest.local else None,
    )
    return Version(stored, manifest.rounds, folder.name, manifest.whole)


def _existing(home: Home, name: str) -> Path:
    if not is_saved(home, name):
        raise PeerdError(
            f"No saved version is named '{printable(name)}'; `peerd model list` shows the names."
        )
    return home.models / name
