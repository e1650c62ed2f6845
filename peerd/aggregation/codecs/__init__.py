"""Codecs: values to ring words, and their sum back to values. A new kind is a file, listed here."""

from peerd.aggregation.codecs.base import UpdateCodec
from peerd.aggregation.codecs.fixed_16 import FixedPoint16
from peerd.aggregation.codecs.fixed_32 import FixedPoint32
from peerd.aggregation.codecs.newton import NewtonStep
from peerd.aggregation.codecs.plain import Plain
from peerd.task.schema import Task
from peerd.weights.values import Weights

# The first that serves is chosen.
CODECS: list[type[UpdateCodec | NewtonStep]] = [NewtonStep, Plain, FixedPoint16, FixedPoint32]


def choose_codec(task: Task, head: Weights) -> UpdateCodec | NewtonStep:
    return next(kind for kind in CODECS if kind.serves(task))(task, head)
