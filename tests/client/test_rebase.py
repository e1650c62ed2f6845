"""A site's own work moves from head to head, and none of it is lost or counted twice."""

from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file

from peerd.api.trainer_messages import Hurry, Prepared, Train, Trained
from peerd.client.rebase import Rebaser
from peerd.local.swarm import LocalSwarm
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.rest import Rest
from peerd.weights.values import Weights
from tests.support.array_script import ArrayScript
from tests.support.sites import EXTERNAL, ScriptedDaemon
from tests.support.standin import task_text
from tests.support.summing import weights_of
from tests.support.waiting import wait_for


def head_file(folder, value):
    path = folder / f"head-{value}"
    path.write_bytes(weights_of({"w": np.float32([value])}).data)
    return path


def rest_file(folder, value):
    rest = Rest([TensorSpec("w", "F32", (1,), True)], [np.float64([value])])
    (path := folder / f"rest-{value}").write_bytes(b"".join(rest.file()))
    return str(path)


def order_for(head):
    usual = {"ticket": 1, "round": 0, "model_digest": "", "local": None, "statistics": []}
    return Train(weights=str(head), salt=0, train=True, finished=False, **usual)


@pytest.fixture
def scripted(tmp_path):
    """A daemon and a script that has been given the head 100 and the rest 1."""
    with ExitStack() as stack:

        def start(aggregation):
            daemon = ScriptedDaemon(tmp_path, f"{EXTERNAL}[aggregation]\n{aggregation}")
            stack.enter_context(daemon)
            script = stack.enter_context(closing(ArrayScript(daemon.home, w=np.float32([0]))))
            daemon.accept()
            daemon.expect(Prepared)
            daemon.train(head_file(tmp_path, 100), rest=rest_file(tmp_path, 1), absorbed="old")
            script.wait()
            assert script.values["w"] == 101
            return daemon, script

        yield start


@pytest.mark.parametrize(
    ("absorbed", "work_kept"),
    [(None, 4), ("old", 2 + 4), ("lost", 0)],
    ids=["opened", "came too late", "the daemon lost its record"],
)
def test_with_overlap_work_stays_unless_it_may_have_been_opened(
    scripted, tmp_path, absorbed, work_kept
):
    daemon, script = scripted("overlap = true")
    connection = script.connection
    script.values["w"] += 2
    order = script.average()
    trained = daemon.expect(Trained)
    assert load_file(trained.weights)["w"] == 103 and connection.poll() is None
    next_seed = connection.seed(order)
    script.values["w"] += 4

    fields = {"rest": rest_file(tmp_path, 8), "absorbed": absorbed or trained.snapshot}
    daemon.train(head_file(tmp_path, 200), round=1, **fields)
    order = wait_for(connection.poll)
    assert script.values["w"] == 200 + 8 + work_kept
    assert connection.seed(order) == next_seed and not connection.should_stop
    daemon.send(Hurry(order.ticket))
    wait_for(lambda: connection.should_stop)


def test_a_script_that_never_polls_hands_in_from_the_newest_head_and_ends_on_the_last(
    scripted, tmp_path
):
    daemon, script = scripted("overlap = true")
    script.values["w"] += 2
    daemon.train(head_file(tmp_path, 200), round=1, absorbed="old", rest=rest_file(tmp_path, 1))
    wait_for(lambda: script.connection.has_news)
    assert script.average().round == 1
    assert load_file(daemon.expect(Trained).weights)["w"] == 203

    daemon.hang_up()
    daemon.accept()
    assert load_file(daemon.expect(Prepared).weights)["w"] == 200, "no private weights are shown"
    daemon.train(head_file(tmp_path, 300), round=3, train=False, finished=True)
    wait_for(lambda: script.connection.should_stop)
    assert script.connection.poll() is None
    assert script.average().finished and script.values["w"] == 300


def test_without_overlap_a_late_script_keeps_its_work_for_the_next_round(scripted, tmp_path):
    daemon, script = scripted("bits = 8")
    script.values["w"] += 2
    daemon.train(head_file(tmp_path, 200), round=1, absorbed="old", rest=rest_file(tmp_path, 1))
    wait_for(lambda: script.connection.should_stop)
    assert script.connection.poll() is None
    assert script.average().round == 1 and script.values["w"] == 203


@pytest.mark.parametrize("dtype", ["F64", "F32", "F16", "BF16", "I64", "U8", "BOOL"])
def test_every_type_of_tensor_is_rebased(tmp_path, dtype):
    layout = ModelLayout((TensorSpec("w", dtype, (3,), False),))
    fixed = -np.inf if "F" in dtype else 0

    def write(numbers, path):
        weights = Weights.blank(layout)
        weights.write(0, slice(None), np.array([*numbers, fixed]))
        path.write_bytes(weights.data)

    def load(path):
        loaded.append(Weights(np.fromfile(path, np.uint8), layout).read(0).tolist())

    rebaser, loaded = Rebaser(tmp_path), []
    for head, own in [((1, 0), (0, 0)), ((1, 1), (0, 1))]:
        write(head, path := tmp_path / str(head))
        rebaser.rebase(order_for(path), partial(write, own), load)
    assert loaded == [[1, 0, fixed], [0, 1 if dtype == "BOOL" else 2, fixed]]


def test_a_variance_that_fell_at_every_site_stays_positive(tmp_path):
    def write(numbers, path):
        path.write_bytes(weights_of({"variance": np.float32(numbers)}, ["variance"]).data)

    rebaser, loaded = Rebaser(tmp_path), {}
    for head, own in [((1, 1), (1, 1)), ((0.25, 2), (0.125, 3))]:
        write(head, path := tmp_path / str(head))
        rebaser.rebase(order_for(path), partial(write, own), lambda p: loaded.update(load_file(p)))
    assert loaded["variance"].tolist() == [0.25, 4]


def test_real_daemons_lose_no_work_to_kill_9_and_a_latecomer_takes_up_the_bases(tmp_path):
    task = task_text(5, bits=8, rank=2, overlap=True, straggler_seconds=600.0)
    rng, total = np.random.default_rng(0), np.zeros((40, 30))
    with LocalSwarm(tmp_path, task, dict.fromkeys("abcd")) as swarm, ExitStack() as stack:

        def attach(name):
            script = ArrayScript(swarm.home(name), w=np.zeros((40, 30), np.float32))
            return stack.enter_context(closing(script))

        def work(name):
            scripts[name].values["w"] += (change := rng.normal(size=(40, 30)))
            total[:] += change / len(scripts)

        def fold(number):
            for script in scripts.values():
                wait_for(lambda s=script: (o := s.connection.poll()) and o.round == number)

        def kill(name):
            swarm.process(name).kill()
            swarm.process(name).wait()
            swarm.start(name)

        def round_of_all(number):
            for name, script in scripts.items():
                work(name)
                script.average()
            fold(number)

        swarm.start("a", "b", "c")
        scripts = {name: attach(name) for name in "abc"}
        assert [script.wait().round for script in scripts.values()] == [0] * 3
        round_of_all(1)

        # A whole site dies with a rest, and another's daemon with an update that was not opened.
        before = scripts["a"].values["w"]
        scripts["a"].close()
        kill("a")
        scripts["a"] = attach("a")
        scripts["a"].wait()
        assert np.array_equal(scripts["a"].values["w"], before)
        work("b")
        scripts["b"].average()
        wait_for(lambda: swarm.status("b")["state"] == "waiting_for_peers")
        kill("b")
        round_of_all(2)
        held = np.mean([script.values["w"] for script in scripts.values()], axis=0)
        assert np.abs(held - total).max() < 1e-5

        swarm.start("d")
        scripts["d"] = attach("d")
        assert scripts["d"].wait().round == 2
        wait_for(lambda: all(p["round"] == 2 for n in "abcd" for p in swarm.status(n)["peers"]))
        total[:] = (3 * held + scripts["d"].values["w"]) / 4
        round_of_all(3)
        round_of_all(4)
        for script in scripts.values():
            script.connection.offer(1, {})
            assert script.connection.advance() is None
        assert all(script.wait().finished for script in scripts.values())
        assert not any(swarm.home("a").rests.iterdir())
    for script in scripts.values():
        assert np.array_equal(script.values["w"], scripts["a"].values["w"])
        assert np.abs(script.values["w"] - total).max() < 0.6  # the last round's rounding
