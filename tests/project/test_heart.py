"""Four hospitals' real tables, through four real daemons."""

from peerd.inference.loading import load_trained
from peerd.local.swarm import LocalSwarm
from tests.support.real_tables import heart


def test_four_hospitals_reach_one_accurate_model(shared, tmp_path):
    case = heart(shared, tmp_path)
    with LocalSwarm(tmp_path / "swarm", case.task, case.sites) as swarm:
        swarm.start()
        statuses = swarm.wait_finished()
        assert [len(report["participants"]) for report in swarm.rounds("va")] == [4] * 20
    figures = [load_trained(swarm.home(name)).evaluate(case.held_out) for name in case.sites]
    assert figures == [figures[0]] * 4
    assert figures[0]["model_digest"] == statuses["va"]["model_digest"]
    assert figures[0]["accuracy"] >= 0.78
