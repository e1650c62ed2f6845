"""Published weights in, and exports out, with `transformers` as the judge."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from peerd.data.examples import Site
from peerd.data.text.conversations import Turn
from peerd.data.text.tokenizer import ChatFormat, load_tokenizer
from peerd.errors import ConfigError
from peerd.models.gpt.build import build_gpt
from peerd.models.gpt.export import export_gpt
from peerd.models.gpt.model import Sampling, generate
from peerd.models.tensors import shared_tensors
from tests.support.language_tasks import DISTILGPT2, distilgpt2_file, text_task

transformers = pytest.importorskip("transformers")

TOKENS = torch.arange(40, 72).reshape(2, 16)


def shaken(task, site):
    """A model in which no tensor has its starting value, so a mix-up of any two shows."""
    torch.manual_seed(0)
    model = build_gpt(task, site).eval()
    for tensor in shared_tensors(model).values():
        tensor += 0.05 * torch.randn_like(tensor)
    return model


def their_logits(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)(TOKENS).logits


@torch.no_grad()
def test_distilgpt2_matches_transformers_and_caching_changes_nothing():
    folder = distilgpt2_file("model.safetensors").parent
    task = text_task(f'pretrained = "{DISTILGPT2}"')
    ours, tokenizer = build_gpt(task, Site()).eval(), load_tokenizer(task, {})
    theirs = transformers.GPT2LMHeadModel.from_pretrained(folder)
    prompt = tokenizer.encode("Three hospitals trained one model, and none of them")
    tokens = torch.tensor([prompt])
    assert (ours(tokens) - theirs(tokens).logits).abs().max() < 1e-4
    greedy = Sampling(max_tokens=8, temperature=0)
    cached = list(generate(ours, prompt, greedy))
    assert cached == list(generate(ours, prompt, greedy, cached=False))
    assert prompt + cached == theirs.generate(tokens, max_new_tokens=8)[0].tolist()


@pytest.mark.parametrize("block", ["gpt2", "modern"])
def test_transformers_opens_an_export_with_its_tokenizer_and_adapters(tmp_path, block):
    task = text_task(f'block = "{block}"')
    base = shaken(task, Site())
    save_file(base.state_dict(), tmp_path / "weights")
    site = Site({"weights": tmp_path / "weights"})
    task = text_task(f'block = "{block}"\nfine_tune = "lora"')
    tuned = shaken(task, site)
    export_gpt(tuned, task, site, tmp_path / "merged")
    export_gpt(tuned, task, site, tmp_path / "apart", merge=False)
    torch.testing.assert_close(their_logits(tmp_path / "merged"), tuned(TOKENS), atol=1e-4, rtol=0)
    torch.testing.assert_close(their_logits(tmp_path / "apart"), base(TOKENS), atol=1e-4, rtol=0)

    merged, apart = (
        load_file(tmp_path / name / "model.safetensors") for name in ("merged", "apart")
    )
    factors = load_file(tmp_path / "apart/adapter/adapter_model.safetensors")
    config = json.loads((tmp_path / "apart/adapter/adapter_config.json").read_text())
    for layer in config["target_modules"]:
        a, b = (factors[f"base_model.model.{layer}.lora_{letter}.weight"] for letter in "AB")
        change = b @ a * config["lora_alpha"] / config["r"]
        apart[f"{layer}.weight"] += change.T if config["fan_in_fan_out"] else change
    torch.testing.assert_close(apart, merged)

    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "merged")
    turns = [Turn("system", "Be brief."), Turn("user", "Ça va?")]
    messages = [{"role": turn.role, "content": turn.text} for turn in turns]
    prompt = theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert prompt == ChatFormat(load_tokenizer(task, {})).prompt(turns)


def test_a_folder_is_loaded_only_where_the_site_allows_it(tmp_path):
    task = text_task('block = "gpt2"')
    model = shaken(task, Site())
    export_gpt(model, task, Site(), tmp_path)
    task, files = (
        text_task(f'pretrained = "{tmp_path}"'),
        {"tokenizer": tmp_path / "tokenizer.json"},
    )
    with pytest.raises(ConfigError, match="allowed_models"):
        build_gpt(task, Site(files))
    site = Site(files, allowed_models=[str(tmp_path)])
    assert build_gpt(task, site).eval()(TOKENS).equal(model(TOKENS))
    with pytest.raises(ConfigError, match="at most 16 tokens"):
        build_gpt(text_task(f'pretrained = "{tmp_path}"', context=17), site)

    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(ConfigError, match="only as a pickle"):
        build_gpt(task, site)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(ConfigError, match="not a standard GPT-2"):
        build_gpt(task, site)
