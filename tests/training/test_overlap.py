"""The built-in worker trains during the exchange, on two devices."""

import numpy as np
from safetensors.numpy import load_file

from peerd.api.trainer_messages import Evaluated, Hurry, Logged, Prepared, Trained
from peerd.weights.rest import Rest
from tests.support.sites import ScriptedDaemon, table_task, write_table
from tests.support.summing import weights_of


def test_the_worker_trains_on_scores_the_head_itself_and_keeps_its_work(tmp_path):
    training = 'round_steps = 1000000\noptimizer = "sgd"\nlearning_rate = 1e-6'
    task = table_task(training, top="") + "[aggregation]\noverlap = true\nbits = 8\n"
    config = f'data = "{write_table(tmp_path / "rows.csv")}"\n[worker]\ndevice = ["cpu", "cpu"]'
    with ScriptedDaemon(tmp_path, task, config) as daemon:
        daemon.start_worker()
        prepared = daemon.expect(Prepared)
        head = weights_of(first := load_file(prepared.weights))
        (tmp_path / "head").write_bytes(head.data)
        rest = Rest(head.layout.tensors, [np.full(head.layout.size, 0.5)])
        (tmp_path / "rest").write_bytes(b"".join(rest.file()))

        def order(**fields):
            sent = daemon.train(tmp_path / "head", statistics=prepared.statistics, **fields)
            return sent, daemon.expect(Evaluated).metrics

        def call_time(sent):
            daemon.expect(Logged)
            daemon.send(Hurry(sent.ticket))
            return daemon.expect(Trained)

        sent, scores = order()
        one = call_time(sent)
        assert daemon.expect(Logged).event.round == 2, "it trains on, with no new order"

        sent, again = order(round=1, rest=str(tmp_path / "rest"), absorbed=one.snapshot)
        two = call_time(sent)
        assert again == scores and two.ticket == sent.ticket and two.snapshot != one.snapshot
        work = [load_file(two.weights)[name] - values - 0.5 for name, values in first.items()]
        assert 0 < max(np.abs(each).max() for each in work) < 0.05

        assert order(round=3, train=False, finished=True)[1] == scores
