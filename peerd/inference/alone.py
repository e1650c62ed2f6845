"""What a site would have reached by itself, to compare with the shared model."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from peerd.inference.loading import TrainedModel
from peerd.training.newton import trainer_for
from peerd.training.team import Team


def train_alone(shared: TrainedModel, data: Path, site_name: str) -> TrainedModel:
    """Train the task afresh on `data`, for as many rounds as the shared model had."""
    stored = shared.version.stored
    # Noise and the pull towards the swarm are costs of sharing, which a site alone would not pay.
    task = replace(stored.task, privacy=None, training=replace(stored.task.training, proximal=0.0))
    device = next(shared.model.parameters()).device
    trainer = trainer_for(task)(task, shared.site, data, site_name, Team(device))
    for event in trainer.train_alone():
        if event.kind == "round" and event.round >= stored.round:
            break
    own = dataclasses.replace(stored, statistics=trainer.statistics)
    return TrainedModel(trainer.model.eval(), shared.site, replace(shared.version, stored=own))
