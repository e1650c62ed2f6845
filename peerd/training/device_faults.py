"""Sort PyTorch's device errors by their text, as they share one type. It imports no torch."""

from peerd.errors import ConfigError, printable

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
