from collections import Counter

import pytest
import torch
from safetensors.torch import save_file

from peerd.data.examples import Site
from peerd.errors import ConfigError
from peerd.models.gpt.build import adapters, build_gpt, first_factor
from peerd.models.gpt.model import Gpt, Sampling, Shape, choose, generate
from peerd.models.tensors import shared_tensors
from peerd.task.language import PRESETS
from tests.support.language_tasks import text_task

TOKENS = torch.arange(40, 72).reshape(2, 16)
both_styles = pytest.mark.parametrize("block", ['block = "gpt2"', 'block = "modern"'])


def gpt(settings="", site=None):
    torch.manual_seed(0)
    return build_gpt(text_task(settings), site or Site())


@pytest.fixture
def trained(tmp_path):
    """A site whose task starts from a whole model."""
    torch.manual_seed(1)
    save_file(build_gpt(text_task(), Site()).state_dict(), tmp_path / "weights")
    return Site({"weights": tmp_path / "weights"})


def test_presets_have_the_published_parameter_counts():
    counts = {"gpt2": 124_439_808, "gpt2-medium": 354_823_168, "gpt2-xl": 1_557_611_200}
    for preset, count in counts.items():
        with torch.device("meta"):
            model = Gpt(Shape("gpt2", *PRESETS[preset], 50257, 1024))
        assert sum(weight.numel() for weight in model.parameters()) == count
    assert gpt("layers = 1\nwidth = 24").shape == Shape("modern", 1, 3, 24, 265, 16)


@both_styles
def test_a_cache_fed_in_parts_gives_the_logits_of_one_pass(block):
    # The first parts have not seen the later tokens, so this shows causality too.
    model = gpt(block)
    cache = model.new_cache()
    parts = [model.logits(model.hidden(part, cache)) for part in TOKENS.split([5, 1, 10], 1)]
    torch.testing.assert_close(torch.cat(parts, 1), model(TOKENS))
    torch.testing.assert_close(model(TOKENS, TOKENS > 50), model(TOKENS)[TOKENS > 50])


@both_styles
def test_generation_goes_on_past_the_context_with_or_without_a_cache(block):
    model = gpt(block)

    def sample(seed, **options):
        generator = torch.Generator().manual_seed(seed)
        return list(generate(model, range(30), Sampling(40), generator=generator, **options))

    tokens = sample(1)
    assert len(tokens) == 40 and tokens == sample(1, cached=False) != sample(2)
    assert sample(1, stops={tokens[9]}) == tokens[: tokens.index(tokens[9])]


@pytest.mark.parametrize(
    ("sampling", "possible"),
    [
        (Sampling(), {0, 1, 2, 3}),
        (Sampling(temperature=0), {2}),
        (Sampling(temperature=1e-320), {2}),
        (Sampling(top_k=3), {0, 2, 3}),
        (Sampling(top_k=99), {0, 1, 2, 3}),
        (Sampling(top_p=0.6), {0, 2}),
        (Sampling(top_p=0.01), {2}),
    ],
)
def test_sampling_draws_only_from_the_allowed_tokens(sampling, possible):
    logits, generator = torch.tensor([0.3, 0.1, 0.4, 0.2]).log(), torch.Generator().manual_seed(0)
    assert {choose(logits, sampling, generator) for _ in range(100)} == possible


def test_checkpointing_keeps_the_gradients_and_stores_less():
    def run(settings):
        model, stored = gpt(f"dropout = 0.2\n{settings}"), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: stored.append(t) or t, lambda t: t):
            loss = model(TOKENS).square().mean()
        loss.backward()
        return [weight.grad for weight in model.parameters()], sum(t.numel() for t in stored)

    (plain, much), (recomputed, little) = run(""), run("gradient_checkpointing = true")
    torch.testing.assert_close(plain, recomputed)
    assert little < much / 3


def test_layer_drop_skips_later_blocks_more_and_only_in_training():
    model, runs = gpt("layer_drop = 0.6"), Counter()
    for index, block in enumerate(model.blocks):
        block.register_forward_hook(lambda *_, index=index: runs.update([index]))
    for _ in range(300):
        model(TOKENS[:1, :2])
    assert [runs[index] / 300 for index in range(3)] == pytest.approx([0.8, 0.6, 0.4], abs=0.08)
    runs.clear()
    for _ in range(10):
        model.eval()(TOKENS)
    assert runs.total() == 30


def test_fine_tuning_starts_from_the_base_and_shares_only_what_it_trains(trained):
    base = gpt("", trained)
    assert not base(TOKENS).equal(gpt()(TOKENS))
    last = gpt('fine_tune = "last_layer"', trained)
    assert {name[:9] for name in shared_tensors(last)} == {"blocks.2."}
    lora = gpt('fine_tune = "lora"\nlora.targets = ["0.mlp.u*"]', trained)
    assert set(shared_tensors(lora)) == {"blocks.0.mlp.up.lora_a", "blocks.0.mlp.up.lora_b"}
    assert lora(TOKENS).equal(base(TOKENS)) and last(TOKENS).equal(base(TOKENS))


@pytest.mark.parametrize("frozen", [True, False])
def test_a_frozen_first_factor_makes_the_mean_exact(trained, frozen):
    settings = f'fine_tune = "lora"\nlora.freeze_first = {str(frozen).lower()}'
    one, two, mean = (gpt(settings, trained) for _ in range(3))
    factors = (shared_tensors(model).values() for model in (one, two, mean))
    for first, second, middle in zip(*factors, strict=True):
        middle.copy_((first.normal_() + second.normal_()) / 2)
    a, b, merged = (adapters(m)["blocks.1.mlp.up"].merged_weight() for m in (one, two, mean))
    assert torch.allclose(merged, (a + b) / 2, atol=1e-5) == frozen


def test_the_first_factor_has_the_same_bits_on_every_machine():
    # SHAKE128 of the empty string starts 7f9c 2ba4 e88f 827d.
    integers = [0x9C7F - 2**16, 0xA42B - 2**16, 0x8FE8 - 2**16, 0x7D82]
    assert first_factor(1, 4, "").tolist() == [[integer / 2**16 for integer in integers]]


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        ("width = 50", "", "multiple of the 3 heads"),
        ("width = 9", "", "to be even"),
        ("lora.rank = 2", "", "lora has no effect"),
        ('pretrained = "a/b"\nlayers = 2', "", "layers has no effect"),
        ('pretrained = "../b"', "", "absolute path"),
        ('pretrained = "a/b"', 'tokenizer = "bytes"', "not the one"),
        ("", 'tokenizer = "bpe"', "peerd tokenizer train"),
        ('fine_tune = "lora"', "", "would freeze random weights"),
    ],
)
def test_senseless_settings_are_refused(model, data, message):
    with pytest.raises(ConfigError, match=message):
        build_gpt(text_task(model, data), Site())


def test_weights_and_patterns_must_fit_the_model(trained):
    with pytest.raises(ConfigError, match="does not fit this task's model"):
        gpt("width = 24", trained)
    with pytest.raises(ConfigError, match='"c_attn", which matches no layer'):
        gpt('fine_tune = "lora"\nlora.targets = ["c_attn"]', trained)
