import json

from peerd.inference.coefficients import coefficients_of
from peerd.local.swarm import LocalSwarm
from peerd.store.checkpoints import current_model
from tests.support.commands import peerd
from tests.support.linear_fits import (
    design_of,
    distance,
    fit_task,
    patients,
    pooled_fit,
    write_sites,
)


def test_daemons_reach_the_pooled_fit_though_one_is_killed_on_the_way(tmp_path):
    frame = patients()
    with LocalSwarm(tmp_path / "swarm", fit_task("cox"), write_sites(frame, tmp_path)) as swarm:
        first, _, last = swarm.names
        swarm.start()
        swarm.wait(swarm.home(last).spent.exists)
        swarm.process(last).kill()
        swarm.process(last).wait()
        swarm.start(last)
        statuses = swarm.wait_finished()
    assert statuses[first]["round"] < 10 and not statuses[first]["seconds_left"]
    fit = coefficients_of(current_model(swarm.home(last)))
    assert fit.converged and distance(fit.terms, pooled_fit("cox", frame, design_of(frame))) < 1e-4
    peerd("export", folder := tmp_path / "export", "--home", swarm.home(first).path)
    exported = json.loads((folder / "coefficients.json").read_text())
    assert [term["ratio"] for term in exported["terms"]] == [term.ratio for term in fit.terms]
    assert b"peerd.fit" not in (folder / "model.safetensors").read_bytes()
