"""Published models from the task file to an export, with transformers and PEFT as the judges."""

import csv
import json
import shutil

import pytest
import torch

from peerd.data.task_files import attachments
from peerd.inference.loading import load_export, load_trained
from peerd.models.tensors import shared_tensors
from peerd.store import statements
from peerd.task.parse import parse_task
from tests.support.commands import peerd
from tests.support.language_tasks import conversation, write_jsonl
from tests.support.tiny_models import (
    LORA,
    TABLE,
    TEMPLATE,
    TEXT,
    save_model,
    tuning_text,
    write_moods,
)
from tests.support.trained_homes import trained_home

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")


def tuned(tmp_path, base, data, *settings):
    text = tuning_text(base, *settings)
    files = attachments(parse_task(text, "task"), tmp_path, None, None)
    return trained_home(tmp_path / "home", text, data, [str(base)], files)


def exported(home, folder, *flags):
    peerd("export", folder, "--home", home.path, *flags)
    return folder


@pytest.mark.parametrize(
    ("kind", "template"), [("llama", TEMPLATE), ("gpt2", None)], ids=["llama", "gpt2"]
)
def test_a_chat_model_learns_answers_and_opens_without_peerd(tmp_path, kind, template):
    base = save_model(tmp_path / "base", kind, template, max_shard_size="8KB")
    assert len(list(base.glob("*.safetensors"))) > 1
    chats = [conversation("q" * (1 + i % 5), "yes") for i in range(20)]
    data = write_jsonl(tmp_path / "chat.jsonl", chats)
    home = tuned(tmp_path, base, data, TEXT, LORA)
    trained = load_trained(home)
    assert all(".lora_" in name for name in shared_tensors(trained.model))
    merged, apart = (
        exported(home, tmp_path / "merged"),
        exported(home, tmp_path / "apart", "--no-merge"),
    )

    auto, tokenizer = (
        transformers.AutoModelForCausalLM,
        transformers.AutoTokenizer.from_pretrained(merged),
    )
    asked = tokenizer.apply_chat_template(
        chats[0]["messages"][:1], add_generation_prompt=True, return_tensors="pt"
    )
    tokens, opened = asked["input_ids"], auto.from_pretrained(merged)
    ours = trained.model(tokens)
    assert (ours - auto.from_pretrained(apart)(tokens).logits).abs().max() > 0.1
    for theirs in (
        opened,
        peft.PeftModel.from_pretrained(auto.from_pretrained(apart), apart / "adapter"),
    ):
        assert (ours - theirs(tokens).logits).abs().max() < 1e-4

    greedy = opened.generate(**asked, max_new_tokens=3, do_sample=False)[0, tokens.shape[1] :]
    flags = ("--chat", "q", "--temperature", "0", "--max-tokens", "3")
    answer = peerd("generate", "--home", home.path, *flags).stdout
    assert answer == tokenizer.decode(greedy, skip_special_tokens=True) + "\n"

    figures = trained.evaluate(data)
    assert figures["tokens"] == 20 * 4
    shutil.rmtree(base)
    assert load_export(merged).evaluate(data) == figures


@pytest.mark.parametrize(("kind", "tuning"), [("bert", LORA), ("llama", LORA), ("bert", "")])
def test_a_classifier_learns_a_column_of_texts_and_opens_without_peerd(tmp_path, kind, tuning):
    base, data = save_model(tmp_path / "base", kind), write_moods(tmp_path / "moods.csv")
    home = tuned(tmp_path, base, data, TABLE, tuning)
    scores = json.loads(peerd("evaluate", "--home", home.path, "--data", data, "--json").stdout)
    assert scores["samples"] == 40 and scores["accuracy"] > 0.9

    rows = list(
        csv.DictReader(peerd("predict", "--home", home.path, "--data", data).stdout.splitlines())
    )
    ours = torch.tensor([[float(row["p_low"]), float(row["p_high"])] for row in rows])
    merged, auto = (
        exported(home, tmp_path / "merged"),
        transformers.AutoModelForSequenceClassification,
    )
    texts = [row["note"] for row in csv.DictReader(data.read_text().splitlines())]
    tokenizer = transformers.AutoTokenizer.from_pretrained(merged)
    inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    models = [auto.from_pretrained(merged)]
    assert models[0].config.id2label == {0: "low", 1: "high"}
    if tuning:
        apart = exported(home, tmp_path / "apart", "--no-merge")
        published = auto.from_pretrained(
            base, dtype=torch.float32, pad_token_id=tokenizer.pad_token_id
        )
        for body in (auto.from_pretrained(apart), published):
            models.append(peft.PeftModel.from_pretrained(body, apart / "adapter"))
    for model in models:
        assert (model(**inputs).logits.softmax(1) - ours).abs().max() < 1e-4
    assert load_export(merged).evaluate(data) == scores
    assert (
        "Optimum"
        in peerd("export", tmp_path / "onnx", "--onnx", "--home", home.path, code=1).output
    )


def test_the_next_task_goes_on_from_a_round_only_on_the_same_base(tmp_path):
    base, data = save_model(tmp_path / "base", "bert"), write_moods(tmp_path / "moods.csv")
    home = tuned(tmp_path, base, data, TABLE)
    before = statements.load_signed_task(home).files["base"]
    publish = ("task", "publish", "-", "--from-round", "2", "--home", home.path)
    refused = peerd(*publish, stdin=tuning_text("some/other", TABLE, LORA), code=78)
    assert "another model.pretrained" in refused.output
    peerd(*publish, stdin=tuning_text(base, TABLE, LORA))
    assert statements.load_signed_task(home).files["base"] == before


def test_a_daemon_tunes_the_copy_that_its_config_names(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    base, data = save_model(tmp_path / "base", "bert"), write_moods(tmp_path / "moods.csv")
    (tmp_path / "config.toml").write_text(f'[model_folders]\n"ours/private" = "{base}"\n')
    task = tuning_text("ours/private", TABLE, LORA, "gradient_accumulation = 2")
    flags = ("--data", data, "--test", data, "--config", tmp_path / "config.toml", "--json")
    result = json.loads(peerd("simulate", "-", *flags, stdin=task).stdout)
    assert result["round"] == 2 and result["accuracy"] > 0.9
