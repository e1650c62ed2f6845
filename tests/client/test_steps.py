"""The callbacks against a daemon whose words the test chooses, in runs that are planned short."""

from concurrent.futures import ThreadPoolExecutor

import lightning
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

import peerd
from peerd.api.trainer_messages import Prepared, Trained
from peerd.client.steps import RoundOptions, StepRounds
from peerd.models.tensors import read_tensors
from peerd.weights.values import Weights, describe
from tests.support.sites import DEADLINE_SECONDS, EXTERNAL, ScriptedDaemon

ROWS = [{"x": torch.ones(2)}] * 10  # batches of 3, 3, 3 and 1; steps of 9 and 1 samples


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1)

    def forward(self, x):
        return {"loss": self.layer(x).mean()}


class Wrapper(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = torch.compile(Network(), backend="eager")

    def training_step(self, batch):
        self.log("own", 7.0, batch_size=1)
        with torch.compiler.set_stance("force_eager"):
            return self.network(**batch)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.9)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 9)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def hugging_face(home, dataset=ROWS, round_steps=3, late=False):
    arguments = transformers.TrainingArguments(
        output_dir=home / "output",
        max_steps=2,
        learning_rate=0.9,
        per_device_train_batch_size=3,
        gradient_accumulation_steps=3,
        save_strategy="no",
        disable_tqdm=True,
    )
    callback = peerd.transformers.SwarmCallback(round_steps, home=home)
    callbacks = [] if late else [callback]
    trainer = transformers.Trainer(Network(), arguments, train_dataset=dataset, callbacks=callbacks)
    if late:
        trainer.add_callback(callback)
    trainer.train()
    return trainer.state.global_step, trainer.model


def on_lightning(home):
    trainer = lightning.Trainer(
        max_epochs=1,
        accumulate_grad_batches=3,
        callbacks=[peerd.lightning.SwarmCallback(3, home=home)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module := Wrapper(), DataLoader(ROWS, batch_size=3))
    return trainer.global_step, module.network


@pytest.mark.parametrize("script", [hugging_face, on_lightning])
def test_a_round_that_is_trained_again_repeats_its_part_of_the_schedule(tmp_path, script, caplog):
    with ThreadPoolExecutor() as pool, ScriptedDaemon(tmp_path, EXTERNAL) as daemon:
        training = pool.submit(script, daemon.home.path)
        daemon.accept()
        prepared, updates = daemon.expect(Prepared), []
        assert prepared.parameters == ["layer.weight", "layer.bias"]
        head = {"weights": prepared.weights, "round": 0}
        for salt in (0, 5, 0, 6, 0):
            if updates and not salt:
                last = updates[-1]
                head = {"weights": last.weights, "local": last.local, "round": head["round"] + 1}
            daemon.train(**head, salt=salt)
            updates.append(daemon.expect(Trained))
        daemon.train(prepared.weights, round=3, train=False, finished=True)
        steps, model = training.result(DEADLINE_SECONDS)
    assert steps == 9 and "take 9 steps" in caplog.text
    assert model.layer.weight.equal(read_tensors(prepared.weights)["layer.weight"])
    assert [update.samples for update in updates] == [19, 11, 19, 11, 19]
    rates = [update.metrics["learning_rate"] for update in updates]
    assert rates == pytest.approx([0.6, 0.6, 0.3, 0.3, 0.0])
    assert script is hugging_face or updates[-1].metrics["own"] == 7


def test_a_trainer_that_cannot_reach_the_last_round_says_why(tmp_path):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(ROWS)

    with pytest.raises(peerd.PeerdError, match="round_steps is 0"):
        hugging_face(tmp_path, round_steps=0)
    with pytest.raises(peerd.PeerdError, match="has no length"):
        hugging_face(tmp_path, Stream(), round_steps=None)
    with ThreadPoolExecutor() as pool, ScriptedDaemon(tmp_path, EXTERNAL) as daemon:
        training = pool.submit(hugging_face, daemon.home.path, late=True)
        daemon.accept()
        daemon.train(daemon.expect(Prepared).weights)
        with pytest.raises(peerd.PeerdError, match=r"after round 0 of 3; give the callback in"):
            training.result(DEADLINE_SECONDS)


def test_with_overlap_a_step_folds_in_the_round_that_has_committed(tmp_path):
    model, task = nn.Linear(1, 1, bias=False), f"{EXTERNAL}[aggregation]\noverlap = true"
    for value in (1.0, 10.0):
        data = np.frombuffer(save({"weight": torch.tensor([[value]])}), np.uint8)
        head = Weights(data, describe(data, {"weight"}, {}, 0)).canonical()
        (tmp_path / str(value)).write_bytes(head.data.tobytes())
    with ThreadPoolExecutor() as pool, ScriptedDaemon(tmp_path, task) as daemon:
        attaching = pool.submit(StepRounds, model, RoundOptions(None, daemon.home.path, None))
        daemon.accept()
        daemon.train(tmp_path / "1.0")
        rounds = attaching.result(DEADLINE_SECONDS)
        with rounds.swarm:
            rounds.begin(dict, lambda state: None)
            nn.init.constant_(model.weight, 2.0)
            rounds.count(5, None)
            rounds.step(True, dict)
            nn.init.constant_(model.weight, 2.5)
            daemon.train(tmp_path / "10.0", round=1, absorbed=daemon.expect(Trained).snapshot)
            while rounds.swarm.round == 0:
                rounds.step(False, dict)
    assert model.weight.item() == 10.5
