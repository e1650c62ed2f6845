"""The name of a task's account in the privacy ledger: a digest of its settings.

The tables below are part of the ledger's format, and must never follow the task's schema. They give
each key its place and the value that stands for its absence. A key that they lack is left out, so
tasks that differ only in such a key share one target, which errs on the safe side.
"""

import hashlib
import tomllib
from collections.abc import Callable
from typing import Any

import msgspec

# Turns what a file gives for a key (None if nothing) into the value that is hashed.
Rule = Callable[[Any], Any]


def _value(absent: object = None) -> Rule:
    return lambda given: absent if given is None else _sorted(given)


def _real(absent: object = None) -> Rule:
    """For numbers that mean the same whether they are written as 1 or as 1.0."""
    return lambda given: absent if given is None else _floats(_sorted(given))


def _table(**rules: Rule) -> Rule:
    return lambda given: {key: rule((given or {}).get(key)) for key, rule in rules.items()}


def _optional(rule: Rule) -> Rule:
    return lambda given: None if given is None else rule(given)


def _kinds(**tables: Rule) -> Rule:
    """A kind that is not listed counts as it is written."""
    return lambda given: {"kind": given["kind"], **tables.get(given["kind"], _sorted)(given)}


def _sorted(value: Any) -> Any:
    return {key: _sorted(value[key]) for key in sorted(value)} if isinstance(value, dict) else value


def _floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _floats(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_floats(inner) for inner in value]
    return float(value) if isinstance(value, int) else value


_LABELLED = {"classes": _value(), "scaling": _real({}), "validation_split": _real(0.1)}
_DATA = _kinds(
    table=_table(
        **_LABELLED, label=_value(), numeric=_value([]), categorical=_value({}), missing=_value([])
    ),
    image=_table(**_LABELLED, size=_value(), channels=_value(3), augment=_value([])),
    text=_table(tokenizer=_value(), context_length=_value(128), validation_split=_real(0.01)),
)
_MODEL = _kinds(
    mlp=_table(hidden=_value([64, 32]), norm=_value("none"), dropout=_real(0.0)),
    cnn=_table(
        filters=_value([16, 32]),
        kernel=_value(3),
        hidden=_value([64]),
        norm=_value("none"),
        dropout=_real(0.0),
    ),
    mobilenet=_table(version=_value(2), width=_real(1.0), norm=_value("batch"), dropout=_real(0.0)),
    timm=_table(name=_value(), pretrained=_value(True), freeze=_value(False)),
    custom=_table(factory=_value(), arguments=_value({})),
    external=_table(),
    gpt=_table(
        preset=_value("gpt-nano"),
        block=_value(),
        layers=_value(),
        heads=_value(),
        width=_value(),
        pretrained=_value(),
        fine_tune=_value("full"),
        lora=_table(
            rank=_value(8), alpha=_real(16.0), targets=_value(["*"]), freeze_first=_value(False)
        ),
        dropout=_real(0.0),
        layer_drop=_real(0.0),
        gradient_checkpointing=_value(False),
    ),
)
_TRAINING = _table(
    rounds=_value(),
    round_epochs=_value(),
    round_steps=_value(),
    round_seconds=_real(),
    batch_size=_value(32),
    gradient_accumulation=_value(1),
    optimizer=_value("adam"),
    learning_rate=_real(0.001),
    min_learning_rate=_real(),
    warmup_steps=_value(0),
    momentum=_real(0.0),
    betas=_real([0.9, 0.999]),
    weight_decay=_real(0.0),
    clip_norm=_real(),
    ortho_grad=_value(False),
    precision=_value("float32"),
    loss_scale=_real(),
    tensor_statistics=_value(False),
    label_smoothing=_real(0.0),
    proximal=_real(0.0),
    seed=_value(0),
)
_AGGREGATION = _table(
    kind=_value("secure"),
    min_peers=_value(3),
    weights=_value("samples"),
    bits=_value(32),
    hub=_value(),
    trim=_real(0.3),
    max_update=_real(),
    straggler_seconds=_real(60.0),
    stall_seconds=_real(30.0),
    outer=_optional(_table(learning_rate=_real(0.7), momentum=_real(0.9))),
)
_PRIVACY = _table(
    unit=_value(),
    radius=_real(),
    noise_multiplier=_real(),
    epsilon=_real(),
    delta=_real(1e-5),
    honest_members=_value(1),
)
_TASK = _table(
    name=_value(),
    title=_value(""),
    summary=_value(""),
    data_description=_value(""),
    scheme=_value("decentralized"),
    data=_optional(_DATA),
    model=_MODEL,
    training=_TRAINING,
    aggregation=_AGGREGATION,
    privacy=_optional(_PRIVACY),
)


def account_of_text(text: str) -> str:
    """The account of a valid task file, whatever its comments, order and line ends."""
    lines = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return account_of(tomllib.loads(lines))


def account_of(tables: dict[str, Any]) -> str:
    encoded = msgspec.msgpack.encode(("peerd", "account", _TASK(tables)))
    return hashlib.sha256(encoded).hexdigest()[:32]
