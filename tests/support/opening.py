"""Fixtures that open data as a site does."""

import pytest

from peerd.data.examples import Site
from peerd.data.open import open_examples
from peerd.errors import DataError
from peerd.task.model import MlpModel
from peerd.task.schema import Task
from peerd.task.training import Training


@pytest.fixture
def opened():
    def opened(data, path, *, labelled=True, **site):
        task = Task(name="t", data=data, model=MlpModel(), training=Training(rounds=1))
        return open_examples(task, path, Site(**site), labelled=labelled)

    return opened


@pytest.fixture
def refused(opened):
    def refused(*arguments, **options):
        with pytest.raises(DataError) as caught:
            opened(*arguments, **options)
        message = str(caught.value)
        assert message.isprintable() and "; " in message, "one line, with a fix"
        return message

    return refused
