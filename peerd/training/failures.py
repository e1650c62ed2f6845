"""Tell the daemon why training failed, and whether to try again. It imports no torch.

PyTorch's device errors share one type, so they are sorted by their text.
"""

import errno
import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from peerd.api.trainer_messages import Failed
from peerd.client.trainer import SocketClosed, TrainerSocket
from peerd.errors import ConfigError, DataError, PeerdError, printable

MAX_MESSAGE_CHARACTERS = 1000
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "Cannot allocate memory", "bad_alloc")
# The installed PyTorch, the driver and the GPU do not go together, and no restart changes that.
_MISMATCH = (
    "no kernel image is available",
    "invalid device function",
    "hipErrorNoBinaryForGpu",
    "_STATUS_ARCH_MISMATCH",
    "is not compatible with devices",
    "cuDNN version incompatibility",
    "driver on your system is too old",
    "driver version is insufficient",
)
_PASSING = (
    *("CUDA", "cuDNN", "CUDNN_STATUS", "CUBLAS_STATUS", "unable to find an engine"),
    *("HIP error", "hipError", "HIPBLAS_STATUS", "rocBLAS error", "MIOpen", "miopenStatus"),
    *("NCCL", "gloo", "by peer"),
)
_BAD_INDEX = "device-side assert triggered"  # how a GPU reports the model's own mistake


def first_line(error: BaseException) -> str:
    """CUDA's errors go on with lines of advice on debugging."""
    return printable(str(error).partition("\n")[0], 300).rstrip(".")


def mismatch_error(error: Exception) -> ConfigError:
    return ConfigError(
        f"This PyTorch cannot run on the GPU ({first_line(error)}); install a PyTorch and a "
        'driver that support it, or set worker.device = "cpu" in config.toml.'
    )


def is_mismatch(error: Exception) -> bool:
    return any(sign.lower() in str(error).lower() for sign in _MISMATCH)


def is_passing(error: Exception) -> bool:
    text = str(error)
    return _BAD_INDEX not in text and any(sign in text for sign in _PASSING)


def fail(daemon: TrainerSocket, failure: Failed) -> NoReturn:
    with suppress(SocketClosed):
        daemon.send(failure)
    os._exit(1)


def explain(error: Exception) -> Failed:
    """Say what went wrong, and whether the same input would make it go wrong again."""
    text = printable(str(error), MAX_MESSAGE_CHARACTERS)
    if isinstance(error, PeerdError):
        passing = isinstance(error.__cause__, OSError | MemoryError)
        return Failed(text, permanent=not passing, about_data=isinstance(error, DataError))
    if is_mismatch(error):
        return Failed(str(mismatch_error(error)), permanent=True)
    if isinstance(error, MemoryError) or any(sign in text for sign in _OUT_OF_MEMORY):
        return Failed(
            "Training ran out of memory; free some, or have the task lower training.batch_size "
            "and raise training.gradient_accumulation.",
            permanent=False,
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failed("The disk is full, so the trainer cannot write; free some space.", False)
    if isinstance(error, OSError):
        return Failed(f"The trainer could not read or write: {text}", permanent=False)
    # Most likely in a site's own model, whose author will want to know where.
    traceback.print_exception(error)
    sys.stderr.flush()
    return Failed(
        f"Training raised {type(error).__name__}: {text.rstrip('.')}; the log has the traceback.",
        permanent=not is_passing(error),
    )
