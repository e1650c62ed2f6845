"""A limit on the size of files stands in for a disk that fills during a write."""

import errno
import resource
from contextlib import contextmanager

import pytest
import torch

from peerd.data.examples import Site
from peerd.models.build import build_model
from peerd.models.gpt.export import export_gpt
from peerd.models.tensors import write_tensors
from tests.support.language_tasks import text_task


@contextmanager
def refused_beyond(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert caught.value.errno == errno.EFBIG


@pytest.mark.parametrize("values", [100, 100_000])  # within a write buffer, and beyond it
def test_weights_that_do_not_fit_raise_and_leave_nothing(tmp_path, values):
    with refused_beyond(200):
        write_tensors({"weight": torch.ones(values)}, tmp_path / "weights")
    assert not list(tmp_path.iterdir())


def test_a_gpt_export_that_does_not_fit_raises_the_systems_error(tmp_path):
    task = text_task("layers = 1")
    model = build_model(task, Site())
    with refused_beyond(200):
        export_gpt(model, task, Site(), tmp_path)
