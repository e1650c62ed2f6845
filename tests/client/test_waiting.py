"""What a script hears from real daemons when the other sites are absent or differ."""

from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
from torch import nn

import peerd
from peerd.local.swarm import LocalSwarm
from tests.support.sites import DEADLINE_SECONDS, EXTERNAL


def adapted(base_seed=0, **changes):
    torch.manual_seed(base_seed)
    config = peft.LoraConfig(**{"r": 2, "lora_alpha": 4, "target_modules": ["0"]} | changes)
    return peft.get_peft_model(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), config)


def test_absent_slow_and_differing_sites_are_named(tmp_path):
    def attach(site, model, **options):
        return peerd.attach(model, swarm.home(site).path, **options)

    def cause(wait):
        with pytest.raises(TimeoutError) as caught:
            wait(timeout=0.5)
        return str(caught.value)

    sites = ["north", "south", "west"]
    with (
        ThreadPoolExecutor() as pool,
        LocalSwarm(tmp_path, EXTERNAL, dict.fromkeys(sites)) as swarm,
    ):
        swarm.start()
        swarm.wait(lambda: "south, west" in cause(lambda **o: attach("north", adapted(), **o)))
        swarm.wait(lambda: "no_trainer" in str(swarm.status("north")))

        models = [adapted(), nn.DataParallel(adapted()), torch.compile(adapted(), backend="eager")]
        north, south, west = pool.map(attach, sites, models, timeout=DEADLINE_SECONDS)
        with north, south, west:
            awaited = "south, which is training; west, which is training"
            swarm.wait(lambda: awaited in cause(lambda **o: north.average(1, **o)))
        for model, sentence in [
            (adapted(base_seed=1), "the base weights differ"),
            (adapted(r=3), "the adapters differ .*lora_A"),
            (adapted(target_modules=["1"]), "the adapters differ"),
            (adapted(lora_alpha=8), "lora_alpha"),
        ]:
            swarm.wait(lambda: swarm.status("west")["state"] != "training")
            with pytest.raises(peerd.PeerdError, match=sentence):
                attach("west", model)
