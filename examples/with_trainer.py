"""A Hugging Face Trainer in a swarm. Without the two marked lines it trains alone.

PEERD_HOME=site-a python examples/with_trainer.py
"""

import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import peerd  # swarm

# Stands in for this site's private text: runs of tokens that count upwards.
runs = (torch.randint(32, (60, 1)) + torch.arange(8)) % 32
dataset = [{"input_ids": run, "labels": run} for run in runs]
config = GPT2Config(
    vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)

arguments = TrainingArguments(
    output_dir=tempfile.gettempdir(),
    save_strategy="no",
    max_steps=12,
    learning_rate=0.02,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
)
trainer = Trainer(
    GPT2LMHeadModel(config),
    arguments,
    train_dataset=dataset,
    callbacks=[peerd.transformers.SwarmCallback(round_steps=4)],  # swarm
)
trainer.train()
