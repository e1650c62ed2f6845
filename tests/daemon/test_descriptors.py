"""A daemon that can open no file for a while."""

import resource


def test_an_attached_trainer_outlasts_a_daemon_without_descriptors(make_swarm):
    swarm = make_swarm("a", scheme="local", rounds=4)
    swarm.start()
    pid = swarm.process("a").pid
    limits, shortages = resource.prlimit(pid, resource.RLIMIT_NOFILE), [3]

    def train(weights, order):
        if order.round == 2 and shortages:
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (shortages.pop(), limits[1]))
        return {"w": weights["w"] + 1}

    swarm.attach(train=train)
    trainer = swarm.trainers["a"]
    swarm.wait(lambda: trainer.refusal or "Too many open files" in swarm.log("a"))
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert trainer.refusal is None
    assert swarm.wait_finished()["a"]["warnings"] == []
