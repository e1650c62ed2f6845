"""Codecs: values to ring words, and their sum back to values. A new kind is a file, listed here."""

from peerd.aggregation.codecs.base import UpdateCodec
from peerd.aggregation.codecs.fixed_16 import FixedPoint16
from peerd.aggregation.codecs.fixed_32 import FixedPoint32
from peerd.aggregation.codecs.plain import Plain
from peerd.task.schema import Task
from peerd.weights.values import Weights

CODECS: list[type[UpdateCodec]] = [Plain, FixedPoint16, FixedPoint32]  # the first that serves


def choose_codec(task: Task, head: Weights) -> UpdateCodec:
    return next(kind for kind in CODECS if kind.serves(task))(task, head)
