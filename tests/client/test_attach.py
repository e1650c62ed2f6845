"""`peerd.attach` against a daemon whose words the test chooses."""

import collections
import errno
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import peerd
from peerd.api.trainer_messages import Hurry, Prepared, Trained, TrainerRefused
from peerd.client import connection, torch_model, waiting
from peerd.models.tensors import read_tensors, write_tensors
from tests.support.sites import DEADLINE_SECONDS, EXTERNAL, ScriptedDaemon, table_task


class Story:
    """A script with a model of one weight, whose blocking calls run on a thread."""

    def __init__(self, folder, daemon, pool):
        self.folder, self.daemon, self.pool = folder, daemon, pool
        self.model = nn.Linear(1, 1, bias=False)
        attaching = pool.submit(peerd.attach, self.model, daemon.home.path)
        daemon.accept()
        daemon.expect(Prepared)
        self.order = self.head(1.0)
        self.swarm = attaching.result(DEADLINE_SECONDS)

    def head(self, value, **fields):
        path = self.folder / f"head-{value}-{len(list(self.folder.iterdir()))}"
        write_tensors({"weight": torch.tensor([[value]])}, path)
        return self.daemon.train(path, **fields)

    def average(self, value):
        nn.init.constant_(self.model.weight, value)
        return self.pool.submit(self.swarm.average, 7, {"loss": torch.tensor(0.5)})

    def outcome(self, call):
        call.result(DEADLINE_SECONDS)
        return self.swarm.round, self.model.weight.item()

    def wait_until_told_to_stop(self):
        while not self.swarm.should_stop:
            time.sleep(0.01)


@pytest.fixture
def story(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "RECONNECT_SECONDS", 2.0)
    with ThreadPoolExecutor() as pool, ScriptedDaemon(tmp_path, EXTERNAL) as daemon:
        story = Story(tmp_path, daemon, pool)
        with story.swarm:
            yield story


def weight_in(message):
    return read_tensors(message.weights)["weight"].item()


def test_a_round_a_spent_update_and_the_end(story):
    assert (story.swarm.round, story.model.weight.item(), story.swarm.should_stop) == (0, 1, False)
    story.daemon.send(Hurry(story.order.ticket))
    story.wait_until_told_to_stop()
    call = story.average(5.0)
    trained = story.daemon.expect(Trained)
    assert (weight_in(trained), trained.samples, trained.metrics["loss"]) == (5, 7, 0.5)
    story.head(1.0, salt=1)
    assert story.outcome(call) == (0, 1)
    assert not story.swarm.should_stop

    call = story.average(6.0)
    story.daemon.expect(Trained)
    story.head(2.0, round=3, train=False, finished=True)
    assert story.outcome(call) == (3, 2) and story.swarm.finished
    with pytest.raises(peerd.PeerdError, match="no more rounds"):
        story.swarm.average(1)


def test_an_update_from_an_old_head_is_dropped(story):
    story.head(2.0, round=1)
    story.wait_until_told_to_stop()
    assert story.outcome(story.average(5.0)) == (1, 2)
    story.average(6.0)
    assert weight_in(story.daemon.expect(Trained)) == 6


def test_a_restarted_daemon_sees_only_shared_weights_and_gets_an_update_once(story):
    daemon = story.daemon
    nn.init.constant_(story.model.weight, 5.0)
    daemon.hang_up()
    daemon.accept()
    assert weight_in(daemon.expect(Prepared)) == 1
    call = story.average(5.0)
    order = story.head(1.0)
    trained = daemon.expect(Trained)
    assert (trained.ticket, weight_in(trained)) == (order.ticket, 5)

    daemon.hang_up()
    daemon.accept()
    daemon.expect(Prepared)
    story.head(1.0)
    assert story.outcome(call) == (0, 1)


def test_bad_updates_never_leave(story):
    with pytest.raises(peerd.PeerdError, match="weight holds NaN"):
        story.outcome(story.average(torch.nan))
    with pytest.raises(peerd.PeerdError, match="samples is 0"):
        story.swarm.average(0)
    story.model.weight.requires_grad = False
    with pytest.raises(peerd.PeerdError, match="weight was frozen"):
        story.swarm.average(1)
    story.model.weight.requires_grad = True
    story.average(3.0)
    assert weight_in(story.daemon.expect(Trained)) == 3


def test_a_full_disk_is_waited_out(story, monkeypatch, caplog):
    failures, write = [OSError(errno.ENOSPC, "No space")] * 3, write_tensors

    def write_once_there_is_space(*arguments):
        if failures:
            raise failures.pop()
        return write(*arguments)

    monkeypatch.setattr(torch_model, "write_tensors", write_once_there_is_space)
    monkeypatch.setattr(connection, "FULL_DISK_SECONDS", 0.01)
    story.average(3.0)
    assert weight_in(story.daemon.expect(Trained)) == 3
    assert caplog.text.count("is full") == 1


def test_a_refusal_is_raised_in_the_script(story):
    call = story.average(2.0)
    story.daemon.send(TrainerRefused("Another script is attached."))
    with pytest.raises(peerd.PeerdError, match="Another script is attached"):
        story.outcome(call)


def test_a_new_task_ends_the_script(story):
    story.daemon.hang_up()
    story.daemon.assignment.task_version = 2
    story.daemon.accept()
    with pytest.raises(peerd.PeerdError, match="moved on"):
        story.outcome(story.average(2.0))


def test_a_daemon_that_stays_away_is_given_up(story):
    story.daemon.listener.close()
    story.daemon.hang_up()
    with pytest.raises(peerd.PeerdError, match="has not come back"):
        story.outcome(story.average(2.0))


def test_attaching_needs_a_daemon_with_an_external_task(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.1)
    with pytest.raises(peerd.PeerdError, match="No daemon is running"):
        peerd.attach(nn.Linear(1, 1), tmp_path / "nowhere")
    with ThreadPoolExecutor() as pool, ScriptedDaemon(tmp_path, table_task()) as daemon:
        attaching = pool.submit(peerd.attach, nn.Linear(1, 1), daemon.home.path)
        daemon.accept()
        with pytest.raises(peerd.PeerdError, match='is "external"'):
            attaching.result(DEADLINE_SECONDS)


def test_the_seed_changes_with_the_round_and_with_each_try(story):
    seeds = [story.swarm.seed]
    for fields in ({"salt": 5}, {"round": 1}):
        call = story.average(2.0)
        story.daemon.expect(Trained)
        story.head(1.0, **fields)
        story.outcome(call)
        seeds.append(story.swarm.seed)
    assert len(set(seeds)) == 3 and all(0 <= seed < 2**32 for seed in seeds)


@pytest.mark.parametrize(("value", "warned"), [(1.0, True), (2.0, False)])
def test_a_script_that_trained_nothing_is_warned(story, caplog, value, warned):
    call = story.average(value)
    story.daemon.expect(Trained)
    story.head(3.0, round=1)
    story.outcome(call)
    assert ("has not changed" in caplog.text) == warned


@pytest.mark.parametrize("samples", [-3, 2.5, "7", None, True, float("nan"), torch.ones(2), 2**41])
def test_a_sample_count_that_is_no_positive_whole_number_gets_a_sentence(story, samples):
    with pytest.raises(peerd.PeerdError, match=r"samples is .*positive whole number"):
        story.swarm.average(samples)


@pytest.mark.parametrize("samples", [np.int64(7), torch.tensor(7), 7.0])
def test_a_whole_number_of_any_type_is_a_sample_count(story, samples):
    story.pool.submit(story.swarm.average, samples)
    assert story.daemon.expect(Trained).samples == 7


@pytest.mark.parametrize(
    ("accident", "sentence"),
    [
        (lambda m: setattr(m, "weight", nn.Parameter(torch.ones(1, 1))), "weight was replaced"),
        (lambda m: m.double(), "weight was resized or converted"),
        (lambda m: m.add_module("head", nn.Linear(1, 1)), "head.weight was added"),
        (lambda m: delattr(m, "weight"), "weight was removed"),
    ],
)
def test_a_tensor_that_changed_after_attach_is_named(story, accident, sentence):
    accident(story.model)
    with pytest.raises(peerd.PeerdError, match=sentence):
        story.swarm.average(1)


def test_a_wait_is_mentioned_and_one_that_timed_out_hands_nothing_in_twice(
    story, monkeypatch, caplog
):
    monkeypatch.setattr(waiting, "QUIET_SECONDS", 0.0)
    nn.init.constant_(story.model.weight, 5.0)
    with pytest.raises(TimeoutError, match=r"Gave up on the swarm after 0\.3 s") as caught:
        story.swarm.average(1, timeout=0.3)
    assert isinstance(caught.value, peerd.PeerdError)
    assert caplog.text.count("waiting for the swarm") == 1
    assert weight_in(story.daemon.expect(Trained)) == 5
    story.head(1.0, salt=3)  # the first was opened, and the model still holds it
    assert story.outcome(story.average(5.5)) == (0, 1)
    story.average(2.0)
    assert weight_in(story.daemon.expect(Trained)) == 2


def test_a_scripts_state_comes_back_with_the_round_unless_it_is_damaged(story, caplog):
    assert story.swarm.stored_state() is None
    with pytest.raises(peerd.PeerdError, match=r"state\['f'\]\[0\] is a builtin_function"):
        story.swarm.average(1, state={"f": [print]})
    plain = {3: (0.9, float("inf")), "s": {None}, "n": 2**127, "c": collections.Counter([4, 4])}
    state = {"plain": plain, "moment": torch.ones(2, 3).bfloat16().T, "array": np.arange(3)}
    call = story.pool.submit(story.swarm.average, 1, state=state)
    local = story.daemon.expect(Trained).local
    story.head(2.0, round=1, local=local, participants=["a", "b"])
    story.outcome(call)
    assert story.swarm.participants == ["a", "b"]
    stored = story.swarm.stored_state()
    assert repr(stored["plain"]) == repr(plain) and stored["array"].tolist() == [0, 1, 2]
    assert stored["moment"].dtype == torch.bfloat16 and stored["moment"].equal(state["moment"])
    with open(local, "r+b") as file:
        file.seek(-1, 2)
        file.write(b"\xc1")
    assert story.swarm.stored_state() is None and "is damaged" in caplog.text


def test_a_frozen_tensor_may_be_moved_after_attach_but_not_overwritten(tmp_path):
    model = nn.Linear(1, 1)
    model.bias.requires_grad = False
    with ThreadPoolExecutor() as pool, ScriptedDaemon(tmp_path, EXTERNAL) as daemon:
        attaching = pool.submit(peerd.attach, model, daemon.home.path)
        daemon.accept()
        daemon.train(daemon.expect(Prepared).weights)
        with attaching.result(DEADLINE_SECONDS) as swarm:
            model.bias.data = model.bias.clone()
            with pytest.raises(TimeoutError):
                swarm.average(1, timeout=0)
            nn.init.constant_(model.bias, 5.0)
            with pytest.raises(peerd.PeerdError, match="bias was overwritten"):
                swarm.average(1)
