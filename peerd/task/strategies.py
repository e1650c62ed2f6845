"""Which of Flower's strategies a task can stand for. Their code is never run."""

from peerd.errors import ConfigError, printable
from peerd.task.fields import one_of
from peerd.task.schema import Task

SUPPORTED = ("FedAvg", "FedProx", "FedAvgM", "FedTrimmedAvg", "FedMedian")
MEDIAN_TRIM = 0.499  # leaves only the middle one or two of up to 500 sites

_HINTS = {
    "DifferentialPrivacy": "give the task a [privacy] table",
    "DPFedAvg": "give the task a [privacy] table",
    "Krum": 'set aggregation.kind = "robust"',
    "Bulyan": 'set aggregation.kind = "robust"',
}


def strategy_name(strategy: object) -> str:
    if isinstance(strategy, str):
        return strategy
    return (strategy if isinstance(strategy, type) else type(strategy)).__name__


def check_strategy(strategy: object, task: Task) -> None:
    """`strategy` is a name, class or instance. Raises ConfigError if the task differs from it."""
    name = strategy_name(strategy)
    if name not in SUPPORTED:
        hint = next((f", or {hint}" for part, hint in _HINTS.items() if part in name), "")
        raise ConfigError(
            f"No task can stand for Flower's strategy {printable(name)}, since no server runs "
            f"its code; use {one_of(SUPPORTED)}{hint}."
        )
    if need := _unmet_need(name, strategy, task):
        raise ConfigError(
            f"The task '{printable(task.name)}' does not aggregate as {name} does; "
            f"have the owner publish it with {need}."
        )


def _unmet_need(name: str, strategy: object, task: Task) -> str | None:
    settings, outer = task.aggregation, task.aggregation.outer
    if name == "FedAvgM":
        rate = getattr(strategy, "server_learning_rate", outer.learning_rate if outer else 1.0)
        momentum = getattr(strategy, "server_momentum", outer.momentum if outer else 0.9)
        if (rate, momentum) != ((outer.learning_rate, outer.momentum) if outer else (1, 0)):
            return f"aggregation.outer = {{ learning_rate = {rate}, momentum = {momentum} }}"
    elif outer is not None:
        return "no aggregation.outer"
    if name == "FedMedian":
        if settings.kind != "robust" or settings.trim < MEDIAN_TRIM:
            return f'aggregation.kind = "robust" and trim = {MEDIAN_TRIM}'
    elif name == "FedTrimmedAvg":
        trim = getattr(strategy, "beta", settings.trim)
        if (settings.kind, settings.trim) != ("robust", trim):
            return f'aggregation.kind = "robust" and trim = {trim}'
    elif settings.kind == "robust" or settings.weights != "samples":
        return 'aggregation.kind = "secure" or "mean", and weights = "samples"'
    return None
