"""Small tasks and states for the privacy and policy tests."""

import numpy as np

from peerd.task.parse import parse_task
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.values import Weights

EXTERNAL = '[model]\nkind = "external"'
IMAGES = '[data]\nkind = "image"\nsize = [8, 8]\nchannels = 1\nclasses = [0, 1, 2]\n'
MLP = IMAGES + '[model]\nkind = "mlp"'
TABLE = '[data]\nkind = "table"\nlabel = "y"\nclasses = [0, 1]\nnumeric = ["age"]\n'


def task_text(privacy="", *, model=EXTERNAL, aggregation="", training="rounds = 10", top=""):
    text = f'name = "trust"\n{top}\n{model}\n[training]\n{training}\n'
    text += f"[aggregation]\n{aggregation}\n" if aggregation else ""
    return text + (f"[privacy]\n{privacy}\n" if privacy else "")


def make_task(*arguments, **settings):
    return parse_task(task_text(*arguments, **settings), "task.toml")


def make_state(size=1000, value=0.0, dtype="F32"):
    """Two parameters, a running mean and a counter, all filled with `value`."""
    specs = (
        TensorSpec("count", "I64", (1,), False),
        TensorSpec("mean", "F32", (4,), False),
        TensorSpec("first", dtype, (size,), True),
        TensorSpec("second", dtype, (size,), True),
    )
    state = Weights.blank(ModelLayout(specs))
    for index, spec in enumerate(specs):
        state.write(index, slice(None), np.full(spec.size, value))
    return state


def parameters(state):
    return np.concatenate([state.read(2), state.read(3)]).astype(np.float64)
