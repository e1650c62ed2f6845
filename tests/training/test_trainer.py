"""The training loop, in this process."""

import json

import numpy as np
import pytest
import torch

from peerd.data.examples import Site
from peerd.errors import ConfigError
from peerd.models.tensors import digest, load_shared, shared_tensors, write_tensors
from tests.support.sites import table_task, text_task, trainer_for, write_table, write_text

NORMED = "tests.support.models:normed"
TRUSTING = Site(allowed_models=[NORMED])


@pytest.fixture
def rows(tmp_path):
    return write_table(tmp_path / "rows.csv")


def normed(arguments=""):
    return f'kind = "custom"\nfactory = "{NORMED}"\narguments = {{ {arguments} }}'


def samples_seen(trainer, rounds, **options):
    seen, batch = [], trainer.examples.batch
    trainer.examples.batch = lambda part, augment: seen.extend(part) or batch(part, augment)
    for base in range(rounds):
        list(trainer.train_round(base, **options))
    return seen


def test_short_rounds_walk_through_the_data_in_fresh_orders(rows):
    task = table_task("round_steps = 2\nbatch_size = 16")
    trainer = trainer_for(task, rows)
    seen = samples_seen(trainer, 5)
    assert sorted(seen[:80]) == sorted(seen[80:]) == list(trainer.indices)
    assert seen[:80] != seen[80:]
    assert samples_seen(trainer_for(task, rows, "another site"), 1) != seen[:32]
    assert samples_seen(trainer_for(task, rows), 1, salt=1) != seen[:32]


def test_a_site_that_is_always_hurried_still_covers_its_data(rows):
    trainer = trainer_for(table_task("batch_size = 16"), rows)
    assert sorted(samples_seen(trainer, 5, hurried=lambda: True)) == list(trainer.indices)
    assert trainer.gradients.weight(trainer.work.sums) == 16


def test_a_round_can_be_bounded_by_time(rows):
    trainer = trainer_for(table_task("round_seconds = 0.2\nwarmup_steps = 5"), rows)
    progress = [event.progress for event in trainer.train_round(0)]
    assert progress == sorted(progress) and progress[-1] == 1


def test_a_late_joiner_gets_the_rate_of_the_others(rows):
    task = table_task("round_steps = 4\nwarmup_steps = 6\nmin_learning_rate = 0.0", rounds=5)

    def rates(trainer, base):
        return [e.metrics["learning_rate"] for e in trainer.train_round(base) if e.kind == "batch"]

    founder = trainer_for(task, rows)
    history = [rates(founder, base) for base in range(4)]
    assert (
        rates(trainer_for(task, rows), 1) == history[1] == sorted(history[1][:2]) + history[1][2:]
    )
    assert rates(trainer_for(task, rows), 3) == history[3] == sorted(history[3], reverse=True)
    assert history[3][0] < history[1][-1]


def test_accumulation_weighs_every_token_alike(tmp_path):
    chats = tmp_path / "chats.jsonl"
    lines = [{"prompt": "q" * (9 - n), "completion": "a" * n} for n in (1, 8, 2, 7, 1, 1, 6, 8)]
    chats.write_text("\n".join(map(json.dumps, lines)))
    results = []
    for batching in ("batch_size = 8", "batch_size = 2\ngradient_accumulation = 4"):
        options = f'{batching}\noptimizer = "sgd"\nlearning_rate = 0.5'
        trainer = trainer_for(text_task(options, dropout=0.0), chats)
        list(trainer.train_round(0))
        results.append((shared_tensors(trainer.model), trainer.metrics(trainer.work)["loss"]))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_a_gpt_rebuilt_for_every_round_ends_with_the_same_bits(tmp_path, precision):
    text = write_text(tmp_path / "text.txt", words=100)
    task = text_task(f'round_steps = 4\nbatch_size = 4\nprecision = "{precision}"')
    steady, local = trainer_for(task, text), None
    for base in range(3):
        list(steady.train_round(base))
        reborn = trainer_for(task, text)
        reborn.restore(local)
        if base:
            load_shared(reborn.model, tmp_path / f"base-{base - 1}")
        list(reborn.train_round(base))
        reborn.save(local := tmp_path / f"local-{base}")
        write_tensors(shared_tensors(reborn.model), tmp_path / f"base-{base}")
    assert digest(shared_tensors(reborn.model)) == digest(shared_tensors(steady.model))
    assert reborn.position.tokens == steady.position.tokens > 0
    assert reborn.position.epoch == 1


def test_a_language_model_reports_every_metric(tmp_path):
    options = "round_steps = 3\nbatch_size = 4\ntensor_statistics = true"
    trainer = trainer_for(text_task(options, rounds=1), write_text(tmp_path / "text.txt"))
    first, _, last, whole = (event.metrics for event in trainer.train_alone())
    assert whole["perplexity"] == pytest.approx(np.exp(whole["loss"]))
    assert whole["tokens_per_second"] == pytest.approx(whole["tokens"] / whole["seconds"])
    assert whole["tokens_seen"] == whole["tokens"] > first["tokens"]
    assert {"accuracy", "gradient_norm", "learning_rate", "validation_perplexity"} <= whole.keys()
    norms = [value for name, value in last.items() if name.startswith("gradient_norm/")]
    assert np.linalg.norm(norms) == pytest.approx(last["gradient_norm"], rel=1e-4)
    assert not any("/" in name for name in first | whole)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_batch_norm_learns_and_never_gets_a_batch_of_one(tmp_path, dtype):
    rows = write_table(tmp_path / "rows.csv", rows=97)
    options = "batch_size = 16\nlearning_rate = 0.05"
    task = table_task(options, normed(f'dtype = "{dtype}"'), rounds=5, split=0)
    *_, last = trainer_for(task, rows, site=TRUSTING).train_alone()
    assert last.metrics["samples"] == 97 and last.metrics["accuracy"] > 0.8
    assert not any(name.startswith("validation") for name in last.metrics)


def test_a_model_with_the_wrong_outputs_is_told_so(rows):
    trainer = trainer_for(table_task(model=normed("outputs = 5")), rows, site=TRUSTING)
    with pytest.raises(ConfigError, match="one logit for each class"):
        next(trainer.train_round(0))
