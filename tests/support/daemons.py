"""Swarms of real daemons with stand-in trainers."""

from contextlib import ExitStack

import pytest

from peerd.local.swarm import LocalSwarm
from tests.support.standin import Standin, task_text


class Swarm(LocalSwarm):
    """Real daemons, each with a stand-in trainer that adds index + 1, with that weight."""

    def __init__(self, stack, *arguments):
        super().__init__(*arguments)
        self._stack, self.trainers = stack, {}

    def attach(self, *names, **options):
        for name in names or self.names:
            index = self.names.index(name)
            settings = {"step": index + 1.0, "samples": index + 1} | options
            self.trainers[name] = self._stack.enter_context(Standin(self.home(name), **settings))

    def field(self, name, key):
        return (self.status(name) or {}).get(key)

    def codes(self, name):
        return {warning["code"] for warning in self.field(name, "warnings") or ()}

    def peer(self, name, other):
        return next((p for p in self.field(name, "peers") or () if p["name"] == other), {})

    def wait_round(self, name, number):
        return self.wait(lambda: (reached := self.field(name, "round") or 0) >= number and reached)

    def wait_roster(self, name, members):
        """For a round, committed from now on, in which exactly these took part."""
        since = self.field(name, "round")
        return self.wait(
            lambda: [
                report
                for report in self.rounds(name)
                if report["round"] > since and report["participants"] == list(members)
            ]
        )[0]


@pytest.fixture
def make_swarm(tmp_path):
    with ExitStack() as stack:

        def make(names="abc", config="", **task):
            folder = tmp_path / f"swarm{len(list(tmp_path.iterdir()))}"
            swarm = Swarm(stack, folder, task_text(**task), dict.fromkeys(names), config)
            return stack.enter_context(swarm)

        yield make
