"""Fetch one file of a published model, from the Hugging Face hub or a folder."""

import logging
from pathlib import Path

from peerd.errors import ConfigError, PeerdError


def published_file(source: str, name: str) -> Path:
    """`source` is an absolute folder, or a hub name with an optional @revision."""
    if not source.startswith("/"):
        return download(source, name)
    path = Path(source, name)
    if not path.is_file():
        raise ConfigError(f"{path} is missing; name a folder that save_pretrained has written.")
    return path


def download(source: str, name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository, _, revision = source.partition("@")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it would ask for a token
    try:
        # A copy on disk comes first, so that a restart neither needs the hub nor follows its news.
        cached = try_to_load_from_cache(repository, name, revision=revision or None)
        if isinstance(cached, str):
            return Path(cached)
        # No token: the task's author must not reach this site's private repositories.
        return Path(hf_hub_download(repository, name, revision=revision or None, token=False))
    except errors.LocalEntryNotFoundError:
        raise PeerdError(
            f"Cannot fetch {name} of {source} from the Hugging Face hub; "
            "check the name and the network, or copy the model into this machine's hub cache."
        ) from None
    except (errors.HfHubHTTPError, errors.HFValidationError):
        raise ConfigError(
            f"The Hugging Face hub has no public {name} for {source}; check the name."
        ) from None
