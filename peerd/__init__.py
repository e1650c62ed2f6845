"""Peer-to-peer training with secure aggregation.

`train` runs a task, `attach` joins a swarm from your own loop, and `load` opens an export.
`CustomObjective` is the base class of a loss of your own.
`transformers`, `lightning` and `flower` are the adapters for those frameworks, each in an extra.
Each name is imported on first use, so `import peerd` costs nothing.
"""

__version__ = "0.1.0"
__all__ = [
    "CustomObjective",
    "Event",
    "PeerdError",
    "Run",
    "Swarm",
    "TrainedModel",
    "attach",
    "load",
    "train",
]

TYPE_CHECKING = False  # type checkers take it as true, and importing `typing` is slow

if TYPE_CHECKING:
    from peerd import flower as flower
    from peerd import lightning as lightning
    from peerd import transformers as transformers
    from peerd.api.reports import Event
    from peerd.client.attach import Swarm, attach
    from peerd.errors import PeerdError
    from peerd.inference.loading import TrainedModel, load_export
    from peerd.library.run import Run, train
    from peerd.objectives.custom import CustomObjective

    load = load_export
else:
    _PLACES = {
        "CustomObjective": "objectives.custom:CustomObjective",
        "Event": "api.reports:Event",
        "PeerdError": "errors:PeerdError",
        "Run": "library.run:Run",
        "Swarm": "client.attach:Swarm",
        "TrainedModel": "inference.loading:TrainedModel",
        "attach": "client.attach:attach",
        "load": "inference.loading:load_export",
        "train": "library.run:train",
    }

    def __getattr__(name):
        from importlib import import_module

        if name in ("flower", "lightning", "transformers"):
            return import_module(f"peerd.{name}")
        if name not in _PLACES:
            raise AttributeError(f"module 'peerd' has no attribute '{name}'")
        module, attribute = _PLACES[name].split(":")
        return getattr(import_module(f"peerd.{module}"), attribute)

    def __dir__():
        return [*__all__, "__version__"]
