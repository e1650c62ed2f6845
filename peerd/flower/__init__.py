"""A Flower `ClientApp` in a swarm, with no Flower server: `peerd.flower.run(client_app)`."""

import os

from peerd.errors import ConfigError
from peerd.extras import install_command

# Flower reads this on import. It reports only from its servers and commands, which never run here.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

try:
    from peerd.flower.rounds import run
except ModuleNotFoundError as error:
    raise ConfigError(
        f"peerd.flower needs {error.name}; run `{install_command('flower')}`."
    ) from None

__all__ = ["run"]
