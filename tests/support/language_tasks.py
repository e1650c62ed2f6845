"""Small language tasks, and the published model that some tests compare with."""

import json

import numpy as np
import pytest

from peerd.data.examples import IGNORED
from peerd.data.hub import published_file
from peerd.errors import PeerdError
from peerd.task.parse import parse_task

DISTILGPT2 = "distilbert/distilgpt2"


def task_text(model="", data="", context=16, training="rounds = 1"):
    return (
        f'name = "words"\nscheme = "local"\n[training]\n{training}\n'
        f'[data]\nkind = "text"\ncontext_length = {context}\n{data}\n'
        f'[model]\nkind = "gpt"\n{model}\n'
    )


def text_task(*args, **kwargs):
    return parse_task(task_text(*args, **kwargs), "task.toml")


def distilgpt2_file(name):
    try:
        return published_file(DISTILGPT2, name)
    except PeerdError:
        pytest.skip("needs DistilGPT-2 from the Hugging Face hub")


def conversation(*texts):
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[i % 2], "content": t} for i, t in enumerate(texts)]}


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def scored(examples, indices=None):
    """The targets that count, in order."""
    targets = examples.batch(np.arange(len(examples)) if indices is None else indices).labels
    return targets[targets != IGNORED].tolist()
