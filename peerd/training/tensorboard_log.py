"""Metrics for TensorBoard, written when `worker.tensorboard` names a folder."""

from pathlib import Path

from peerd.api.reports import Metrics
from peerd.errors import ConfigError
from peerd.extras import install_command


class TensorBoardLog:
    def __init__(self, folder: Path) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(folder))
        except ImportError:
            raise ConfigError(
                f"worker.tensorboard needs an extra; run `{install_command('tensorboard')}`."
            ) from None
        except (PermissionError, NotADirectoryError, FileExistsError):
            raise ConfigError(
                f"The worker cannot write to {folder}; set worker.tensorboard to another folder."
            ) from None

    def write(self, kind: str, step: int, metrics: Metrics) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(f"{kind}/{name}", value, step)
        if kind != "batch":  # the worker exits without warning, so nothing may wait for long
            self._writer.flush()
