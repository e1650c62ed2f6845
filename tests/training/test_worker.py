"""The real worker process, against a daemon whose words the test chooses."""

import errno
import time
from pathlib import Path

import psutil
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from peerd.api.reports import Event
from peerd.api.trainer_messages import Evaluated, Failed, Hurry, Logged, Prepared, Trained, Warned
from peerd.errors import DataError
from peerd.models.tensors import digest, load_shared, read_tensors, shared_tensors, write_tensors
from peerd.training.failures import explain
from peerd.training.service import thin_out
from tests.support.sites import (
    DEADLINE_SECONDS,
    ScriptedDaemon,
    table_task,
    trainer_for,
    write_table,
)

DROPOUT = 'kind = "mlp"\nhidden = [8]\ndropout = 0.2'


def test_a_round_depends_on_its_order_alone(tmp_path):
    data = write_table(tmp_path / "rows.csv")
    task = table_task("batch_size = 16", DROPOUT)
    with ScriptedDaemon(
        tmp_path, task, f'data = "{data}"\n[worker]\ntensorboard = "tensorboard"'
    ) as daemon:
        daemon.start_worker()
        prepared = daemon.expect(Prepared)
        assert prepared.samples == 80
        assert sorted(prepared.parameters) == sorted(read_tensors(prepared.weights))

        def train(weights, **fields):
            daemon.train(weights, statistics=prepared.statistics, **fields)
            return daemon.expect(Trained)

        def bits(trained):
            return digest(read_tensors(trained.weights))

        first = train(prepared.weights)
        evaluated, *logged = daemon.heard
        assert evaluated.metrics["validation_samples"] == sum(map(sum, evaluated.confusion)) == 20
        assert [(m.event.kind, m.event.step) for m in logged[-2:]] == [("batch", 5), ("epoch", 5)]
        assert first.samples == 80
        assert {"loss", "accuracy", "peak_memory_bytes"} <= first.metrics.keys()

        second = train(first.weights, round=1, local=first.local)
        assert bits(train(prepared.weights)) == bits(first)
        assert bits(train(first.weights, round=1, local=first.local)) == bits(second)
        assert bits(train(first.weights, round=1, local=first.local, salt=1)) != bits(second)

        fresh = train(first.weights, round=1)
        assert bits(fresh) != bits(second)
        assert "no optimizer state" in daemon.worker_log.read_text()
        assert not any(isinstance(message, Warned) for message in daemon.heard)
        flipped = bytearray(Path(first.local).read_bytes())
        flipped[-5] ^= 1
        for damaged, said in ((flipped, "checksum is wrong"), (bytes(len(flipped)), first.local)):
            Path(first.local).write_bytes(damaged)
            daemon.heard.clear()
            daemon.worker_log.write_text("")
            assert bits(train(first.weights, round=1, local=first.local)) == bits(fresh)
            (problem,) = (m.problem for m in daemon.heard if isinstance(m, Warned))
            assert problem.code == "optimizer_reset" and said in problem.message
            assert said in daemon.worker_log.read_text()

        scalars = EventAccumulator(str(daemon.home.path / "tensorboard")).Reload()
        assert scalars.Scalars("epoch/loss")[0].value == pytest.approx(first.metrics["loss"])

        broken = {name: t * torch.nan for name, t in read_tensors(first.weights).items()}
        write_tensors(broken, tmp_path / "nan.safetensors")
        daemon.heard.clear()
        daemon.train(tmp_path / "nan.safetensors", statistics=prepared.statistics)
        assert "NaN" in daemon.expect(Failed).message
        assert [type(message) for message in daemon.heard] == [Evaluated]


def test_an_endless_round_is_hurried_replaced_and_ended_when_the_socket_closes(tmp_path, unforked):
    data = write_table(tmp_path / "rows.csv", rows=96)
    task = table_task("round_steps = 100000000\nbatch_size = 16", split=0)
    with ScriptedDaemon(tmp_path, task, f'data = "{data}"') as daemon:
        daemon.start_worker()
        prepared = daemon.expect(Prepared)
        start = {"weights": prepared.weights, "statistics": prepared.statistics}
        abandoned = daemon.train(**start)
        assert daemon.expect(Evaluated).metrics == {}
        daemon.expect(Logged)
        order = daemon.train(**start, round=1)
        daemon.send(Hurry(abandoned.ticket))
        while daemon.expect(Logged).event.round != 2:
            pass
        daemon.send(Hurry(order.ticket))
        trained = daemon.expect(Trained)
        assert not any(isinstance(message, Trained) for message in daemon.heard)
        assert trained.ticket == order.ticket
        assert trained.samples == 16 * trained.metrics["steps"] > 0

        daemon.train(**start, round=2)
        daemon.expect(Logged)
        daemon.hang_up()
        assert daemon.worker.wait(DEADLINE_SECONDS) == 0


def test_two_devices_match_one_and_leave_no_process(tmp_path):
    data = write_table(tmp_path / "rows.csv", rows=85)
    task = table_task("batch_size = 8\ngradient_accumulation = 2\nround_epochs = 2", split=0)
    with ScriptedDaemon(
        tmp_path, task, f'data = "{data}"\n[worker]\ndevice = ["cpu", "cpu"]'
    ) as daemon:
        daemon.start_worker()
        trained, local = daemon.expect(Prepared), None
        single = trainer_for(task, data)
        load_shared(single.model, trained.weights)
        for base in range(2):
            daemon.train(trained.weights, round=base, local=local, statistics=single.statistics)
            trained = daemon.expect(Trained)
            local = trained.local
            list(single.train_round(base))
        assert trained.samples == 170
        assert trained.metrics["loss"] == pytest.approx(single.metrics(single.work)["loss"])
        torch.testing.assert_close(read_tensors(trained.weights), shared_tensors(single.model))

        worker = psutil.Process(daemon.worker.pid)
        (follower,) = worker.children()
        sockets = worker.net_connections("inet") + follower.net_connections("inet")
        assert {link.laddr.ip for link in sockets} <= {"127.0.0.1", "::1"}
        assert sockets
        daemon.worker.kill()
        while follower.is_running() and not is_zombie(follower):
            psutil.wait_procs([follower], timeout=0.1)


def test_the_death_of_a_device_ends_the_worker(tmp_path):
    config = f'data = "{write_table(tmp_path / "rows.csv")}"\n[worker]\ndevice = ["cpu", "cpu"]'
    with ScriptedDaemon(tmp_path, table_task(), config) as daemon:
        daemon.start_worker()
        while not (followers := psutil.Process(daemon.worker.pid).children()):
            time.sleep(0.01)
        followers[0].kill()
        assert not daemon.expect(Failed).permanent
        assert daemon.worker.wait(DEADLINE_SECONDS) == 1


def is_zombie(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_only_errors_that_would_recur_are_permanent():
    with pytest.raises(RuntimeError) as too_large:
        torch.empty(1 << 60, dtype=torch.uint8)
    assert explain(DataError("Line 3 is bad.")) == Failed("Line 3 is bad.", True, about_data=True)
    assert explain(TypeError("forward() takes 3\narguments")).permanent
    for error, word in ((too_large.value, "memory"), (OSError(errno.ENOSPC, ""), "disk is full")):
        assert word in explain(error).message
        assert not explain(error).permanent


def test_batch_events_are_thinned_but_the_last_is_kept():
    sent = list(thin_out(Event(kind="batch", round=1, step=step) for step in range(10_000)))
    assert len(sent) < 1000
    assert (sent[0].step, sent[-1].step) == (0, 9999)
