"""The messages that a Flower server would send to a `ClientApp`, and what the replies hold.

An app built from a `client_fn` takes its records under fixed keys. One on messages takes them under
the keys of the strategy.
"""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from flwr.app import (
    DEFAULT_TTL,
    Array,
    ArrayRecord,
    ConfigRecord,
    Context,
    Message,
    Metadata,
    RecordDict,
)
from flwr.clientapp import ClientApp
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto
from numpy.typing import NDArray

from peerd.errors import ConfigError, PeerdError, printable
from peerd.task.strategies import strategy_name

Arrays = dict[str, NDArray[Any]]

SERVER_NODE, SITE_NODE = 1, 2
WHOLE_DATA = {"partition-id": 0, "num-partitions": 1}  # as Flower's templates read them


@dataclass(frozen=True)
class AppReply:
    arrays: Arrays
    samples: Any
    metrics: dict[str, float]


class FlowerApp:
    def __init__(
        self, app: Any, strategy: object, settings: Mapping[str, Any], node: Mapping[str, Any]
    ) -> None:
        if not isinstance(app, ClientApp):
            raise ConfigError(
                f"peerd.flower.run got a {type(app).__name__}; give it a ClientApp, as in "
                "ClientApp(client_fn=lambda context: client.to_client())."
            )
        self._app, self._strategy, self._settings = app, strategy, dict(_flatten(settings))
        # ClientApp has no public way to tell what it handles.
        self._legacy = app._call is not None
        self._evaluates = self._legacy or "evaluate.default" in app._registered_funcs
        run_config = {k: v for k, v in self._settings.items() if not isinstance(v, list)}
        self._context = Context(1, SITE_NODE, WHOLE_DATA | dict(node), RecordDict(), run_config)
        self._proximal = self._proximal_term()

    def save(self) -> bytes:
        """The app's `context.state`, in Flower's own protobuf form."""
        return bytes(recorddict_to_proto(self._context.state).SerializeToString())

    def load(self, state: object) -> None:
        data = state if isinstance(state, bytes) else b""
        self._context.state = recorddict_from_proto(RecordDictProto.FromString(data))

    def first_arrays(self) -> Arrays | None:
        content = RecordDict({"getparametersins.config": ConfigRecord()})
        reply = self._ask("get_parameters", content, 0) if self._legacy else None
        return reply.arrays if reply and reply.arrays else None

    def train(self, arrays: Arrays, number: int) -> AppReply:
        config = self._config("on_fit_config_fn", number) | self._proximal
        reply = self._ask("train", self._content("fitins", arrays, config), number)
        if reply is None:
            raise ConfigError("The Flower client has no `fit`; give it one.")
        if reply.samples is None:
            raise PeerdError(
                f"The ClientApp's reply counts no samples; put '{self._count_key}' in its "
                "MetricRecord."
            )
        return reply

    def evaluate(self, arrays: Arrays, number: int) -> dict[str, float]:
        if not self._evaluates or getattr(self._strategy, "fraction_evaluate", 1) == 0:
            return {}
        config = self._config("on_evaluate_config_fn", number)
        reply = self._ask("evaluate", self._content("evaluateins", arrays, config), number)
        return reply.metrics if reply else {}

    @property
    def _count_key(self) -> str:
        if self._legacy:
            return "num_examples"
        return getattr(self._strategy, "weighted_by_key", "num-examples")

    def _proximal_term(self) -> dict[str, float]:
        if strategy_name(self._strategy) != "FedProx":
            return {}
        signed = self._settings.get("proximal_mu", self._settings.get("proximal-mu"))
        if (mu := getattr(self._strategy, "proximal_mu", signed)) is None:
            raise ConfigError("FedProx needs its mu; set proximal_mu under [model.settings].")
        return {"proximal_mu" if self._legacy else "proximal-mu": mu}

    def _config(self, maker: str, number: int) -> dict[str, Any]:
        if not self._legacy:
            return self._settings | {"server-round": number}
        made = getattr(self._strategy, maker, None)
        return self._context.run_config | {"server_round": number} | (made(number) if made else {})  # type: ignore[no-any-return]

    def _content(self, kind: str, arrays: Arrays, config: dict[str, Any]) -> Any:
        keys = f"{kind}.parameters", f"{kind}.config"
        if not self._legacy:
            keys = (
                getattr(self._strategy, "arrayrecord_key", "arrays"),
                getattr(self._strategy, "configrecord_key", "config"),
            )
        return RecordDict({keys[0]: array_record(arrays), keys[1]: ConfigRecord(config)})

    def _ask(self, kind: str, content: Any, number: int) -> AppReply | None:
        """None if the client lacks that method."""
        metadata = Metadata(
            *(self._context.run_id, f"{kind}-{number}", SERVER_NODE, SITE_NODE, "", str(number)),
            *(time.time(), DEFAULT_TTL, kind),
        )
        reply = self._app(Message(content=content, metadata=metadata), self._context)
        if reply.has_error():
            raise PeerdError(
                f"The ClientApp failed to {kind}: {printable(str(reply.error.reason))}"
            )
        records = reply.content
        figures: dict[str, float] = {}
        for name, record in (*records.config_records.items(), *records.metric_records.items()):
            if name.endswith("res.status"):
                if record["code"]:
                    return None
            elif name in records.metric_records or name.endswith("res.metrics"):
                figures |= {k: v for k, v in record.items() if isinstance(v, int | float)}
        if len(records.array_records) > 1:
            raise PeerdError("The ClientApp's reply holds several ArrayRecords; give it one.")
        arrays = as_arrays(next(iter(records.array_records.values()), {}))
        return AppReply(arrays, figures.pop(self._count_key, None), figures)


def array_record(arrays: Arrays) -> Any:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def as_arrays(given: Any) -> Arrays:
    """From an ArrayRecord, or from a list of arrays or a state_dict."""
    record = given if isinstance(given, ArrayRecord) else ArrayRecord(given)
    return {name: array.numpy() for name, array in record.items() if array.data}


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys are joined with dots, as in Flower's run config."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
            continue
        try:
            ConfigRecord({key: value})
        except TypeError:
            raise ConfigError(
                f"model.settings.{printable(prefix + key)} cannot go into Flower's config; "
                "make it a number, a text, a boolean, or a list of one of these."
            ) from None
        yield f"{prefix}{key}", value
