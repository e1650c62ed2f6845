"""Codecs: values to ring words, and their sum back to values. A new kind is a file, listed here."""

from msgspec.structs import replace

from peerd.aggregation.codecs.base import Occasion, UpdateCodec
from peerd.aggregation.codecs.fixed_16 import FixedPoint16
from peerd.aggregation.codecs.fixed_32 import FixedPoint32
from peerd.aggregation.codecs.low_rank import LowRank
from peerd.aggregation.codecs.newton import NewtonStep
from peerd.aggregation.codecs.packed import Packed
from peerd.aggregation.codecs.plain import Plain
from peerd.task.schema import Task
from peerd.weights.values import Weights

# The first that serves is chosen.
CODECS: list[type[UpdateCodec | NewtonStep]] = [
    NewtonStep,
    Plain,
    LowRank,
    Packed,
    FixedPoint16,
    FixedPoint32,
]
FIRST_ROUND = Occasion(round=1, members=3)


def choose_codec(
    task: Task, head: Weights, occasion: Occasion = FIRST_ROUND
) -> UpdateCodec | NewtonStep:
    if occasion.round >= task.training.rounds:  # so that all the work ends in the shared model
        task = replace(task, aggregation=replace(task.aggregation, rank=None))
    return next(kind for kind in CODECS if kind.serves(task))(task, head, occasion)
