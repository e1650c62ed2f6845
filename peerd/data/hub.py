"""Fetch one file of a published model, from the Hugging Face hub or a folder.

A fault that lasts is a ConfigError. One that may pass has an OSError as its cause, on which the
worker tries again.
"""

import errno
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from peerd.errors import ConfigError, PeerdError

WEIGHTS = "model.safetensors"
PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
NOT_FOUND = 404  # a mirror gives it without the hub's own word for what is missing
CACHE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR)

_preferred_cache: ContextVar[Path | None] = ContextVar("preferred_cache", default=None)


@contextmanager
def preferring_cache(folder: Path | None) -> Iterator[None]:
    """Look in another user's hub cache before our own. Nothing is written there."""
    before = _preferred_cache.set(folder)
    try:
        yield
    finally:
        _preferred_cache.reset(before)


def published_file(source: str, name: str) -> Path:
    """`source` is an absolute folder, or a hub name with an optional @revision."""
    if not source.startswith("/"):
        return _download(source, name)
    path = Path(source, name)
    if not path.is_file():
        raise other_format(source, name, lambda file: Path(source, file).is_file()) or ConfigError(
            f"{path} is missing; name a folder that save_pretrained has written."
        )
    return path


def cached_file(source: str, name: str) -> Path | None:
    """A file of a hub name, if a cache on this machine has it."""
    import huggingface_hub as hub

    repository, _, revision = source.partition("@")
    with explained(source, name):
        for cache in (_preferred_cache.get(), None):
            cached = hub.try_to_load_from_cache(repository, name, cache, revision or None)
            if isinstance(cached, str):
                return Path(cached)
    return None


def published_names(source: str, names: Iterable[str]) -> set[str]:
    """Those of `names` that the hub has for `source`."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    (repository, _, revision), found = source.partition("@"), set()
    for name in names:
        with explained(source, name):
            try:
                url = hub.hf_hub_url(repository, name, revision=revision or None)
                hub.get_hf_file_metadata(url, token=False)
                found.add(name)
            except errors.HfHubHTTPError as error:
                if _status(error) != NOT_FOUND:
                    raise
    return found


def _download(source: str, name: str) -> Path:
    import huggingface_hub as hub
    from huggingface_hub import errors

    repository, revision = source.partition("@")[0], source.partition("@")[2] or None
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it would ask for a token

    def exists(file: str) -> bool:
        return hub.HfApi().file_exists(repository, file, revision=revision, token=False)

    # A copy on disk comes first, so that a restart neither needs the hub nor follows its news.
    if cached := cached_file(source, name):
        return cached
    with explained(source, name):
        try:
            # No token: the task's author must not reach this site's private repositories.
            return Path(hub.hf_hub_download(repository, name, revision=revision, token=False))
        except errors.LocalEntryNotFoundError as error:  # it only wraps the true fault
            raise error.__cause__ or error from None
        except errors.EntryNotFoundError:
            raise other_format(source, name, exists) or ConfigError(
                f"{source} has no {name} on the Hugging Face hub; choose a model that has one."
            ) from None


def other_format(source: str, name: str, exists: Callable[[str], bool]) -> ConfigError | None:
    """The refusal of weights that are published, but not as the one file that we read."""
    if name == WEIGHTS and exists(f"{WEIGHTS}.index.json"):
        return ConfigError(
            f"{source} is sharded, and this kind of model reads only a single {WEIGHTS}; "
            'for text set model.kind = "transformers", or save it with a larger max_shard_size.'
        )
    if name == WEIGHTS and any(map(exists, PICKLES)):
        return ConfigError(
            f"{source} has its weights only as a pickle, which peerd never reads; "
            f"choose a model that has a {WEIGHTS}."
        )
    return None


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


@contextmanager
def explained(source: str, name: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except PeerdError:
        raise
    except errors.GatedRepoError:
        raise ConfigError(
            f"{source} is gated, and peerd sends the hub no token; "
            "download it into this node's hub cache with your own, or choose an open model."
        ) from None
    except errors.DisabledRepoError:
        raise ConfigError(f"The Hugging Face hub has disabled {source}; choose another.") from None
    except errors.RevisionNotFoundError:
        raise ConfigError(
            f"The Hugging Face hub has no such revision as {source}; check what follows the @."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise ConfigError(
            f"The Hugging Face hub has no public model {source}; check the name."
        ) from None
    except Exception as error:  # the client also raises those of its HTTP library, which varies
        if isinstance(error, OSError) and error.errno in CACHE_FAULTS:
            raise PeerdError(
                f"Cannot write {name} of {source} to the hub cache ({error.strerror}); "
                "free some space, or set HF_HOME to a folder that can be written."
            ) from error
        if (status := _status(error)) == NOT_FOUND:
            raise ConfigError(
                f"The Hugging Face hub, or its mirror, has no public model {source} with a {name}; "
                "check the name."
            ) from None
        # Not the error's text, which can hold a proxy's password or a signed address.
        cause = f"HTTP {status}" if status else type(error).__name__
        raise PeerdError(
            f"Cannot fetch {name} of {source} from the Hugging Face hub ({cause}); try later, "
            "check the network and the proxy, or copy the model into this node's hub cache."
        ) from ConnectionError(cause)
