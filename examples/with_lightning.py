"""A LightningModule in a swarm. Without the two marked lines it trains alone.

It wraps the model of with_trainer.py, so sites with either script can train together.

PEERD_HOME=site-b python examples/with_lightning.py
"""

import lightning
import torch
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel

import peerd  # swarm

# Stands in for this site's private text: runs of tokens that count upwards.
runs = (torch.randint(32, (50, 1)) + torch.arange(8)) % 32
config = GPT2Config(
    vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)


class Counting(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = GPT2LMHeadModel(config)

    def training_step(self, batch):
        return self.model(batch, labels=batch).loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.02)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)]


trainer = lightning.Trainer(
    max_epochs=3,
    accumulate_grad_batches=2,
    logger=False,
    enable_checkpointing=False,
    callbacks=[peerd.lightning.SwarmCallback()],  # swarm
)
trainer.fit(Counting(), DataLoader(runs, batch_size=7, shuffle=True))
