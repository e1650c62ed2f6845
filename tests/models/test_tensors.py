import pytest
import torch
from torch import nn

from peerd.errors import ConfigError, PeerdError
from peerd.models.tensors import (
    NotFiniteError,
    check_finite,
    digest,
    frozen_digests,
    load_given,
    load_shared,
    match_stored_names,
    parameter_names,
    shared_tensors,
    write_tensors,
)
from tests.support.models import Awkward


def test_an_awkward_model_passes_through_a_file(tmp_path):
    source, target = Awkward(), Awkward()
    tensors = shared_tensors(source)
    assert set(source.state_dict()) - set(tensors) == {"head.weight", "frozen"}
    write_tensors(tensors | {"peerd.momentum": torch.ones(2)}, tmp_path / "head")
    load_shared(target, tmp_path / "head")
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)
    assert target.head.weight is target.embedding.weight
    assert "norm.weight" in parameter_names(source)
    assert "norm.running_mean" not in parameter_names(source)


def test_frozen_parameters_are_digested():
    model = Awkward()
    before = frozen_digests(model)
    assert before == frozen_digests(Awkward())
    model.frozen[999] += 1
    assert list(before) == ["frozen"]
    assert frozen_digests(model) != before


def test_weights_of_another_model_change_nothing(tmp_path):
    model = Awkward()
    before = digest(shared_tensors(model))
    write_tensors(shared_tensors(Awkward(width=5)), tmp_path / "head")
    with pytest.raises(ConfigError, match=r"embedding.weight is float32 \[6, 4\] in the model"):
        load_shared(model, tmp_path / "head")
    assert digest(shared_tensors(model)) == before
    (tmp_path / "junk").write_text("not weights")
    with pytest.raises(PeerdError, match="not a whole safetensors file"):
        load_shared(model, tmp_path / "junk")


def test_given_weights_may_be_partial_frozen_or_tied(tmp_path):
    model = Awkward()
    given = {"frozen": torch.ones(1000).half(), "head.weight": torch.zeros(6, 4)}
    write_tensors(given, tmp_path / "given")
    lacking = load_given(model, tmp_path / "given")
    assert model.frozen.sum() == 1000 and not model.embedding.weight.any()
    assert "scalar" in lacking and "embedding.weight" not in lacking
    write_tensors({"stranger": torch.ones(1)}, tmp_path / "other")
    with pytest.raises(ConfigError, match="stranger is absent in the model"):
        load_given(model, tmp_path / "other")


class WithExtraState(nn.Linear):
    def get_extra_state(self):
        return {"calls": 1}


def with_buffer(tensor):
    model = nn.Linear(1, 1)
    model.register_buffer("odd", tensor)
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (WithExtraState(1, 1), "_extra_state is extra state"),
        (nn.LazyLinear(1), "weight has no values yet"),
        (with_buffer(torch.eye(2).to_sparse()), "odd is sparse"),
        (with_buffer(torch.ones(1).to(torch.float8_e5m2)), "odd has the type"),
        (nn.ModuleDict({"peerd": nn.Linear(1, 1)}), "reserved"),
    ],
)
def test_what_cannot_be_averaged_is_named(model, message):
    with pytest.raises(ConfigError, match=message):
        shared_tensors(model)


@pytest.mark.parametrize(
    ("start", "now", "passes"),
    [
        (-torch.inf, -torch.inf, True),
        (torch.nan, torch.nan, True),
        (3e38, 3.1e38, True),
        (0.0, torch.inf, False),
        (0.0, torch.nan, False),
        (torch.inf, 0.0, False),
        (torch.inf, -torch.inf, False),
    ],
)
def test_only_a_finite_change_passes(start, now, passes):
    head, local = ({"w": torch.tensor([value, value, 1.0])} for value in (start, now))
    if passes:
        assert check_finite(local, head) is None
    else:
        with pytest.raises(NotFiniteError, match="update of w"):
            check_finite(local, head)


def test_wrappers_around_any_part_leave_the_names_as_they_are():
    from opacus import GradSampleModule

    def network(wrap):
        parts = {"module": wrap(nn.Linear(2, 2)), "head": nn.Sequential(wrap(nn.Linear(2, 1)))}
        return wrap(nn.ModuleDict({"body": nn.ModuleDict(parts)}))

    def private(module):
        return nn.DataParallel(GradSampleModule(module)) if type(module) is nn.Linear else module

    expected = list(shared_tensors(network(lambda module: module)))
    assert "body.module.weight" in expected
    for wrap in (nn.DataParallel, lambda module: torch.compile(module, backend="eager"), private):
        assert list(shared_tensors(network(wrap))) == expected
    assert list(shared_tensors(GradSampleModule(network(lambda module: module)))) == expected


def test_weights_that_name_an_inner_wrapper_still_fit(tmp_path):
    def network():
        return nn.Sequential(nn.DataParallel(nn.Linear(2, 2)), nn.Linear(2, 1))

    stored, fresh, resumed, given = network().state_dict(), network(), network(), network()
    write_tensors(stored, tmp_path / "stored")
    match_stored_names(fresh, lambda: ["0.weight"])
    match_stored_names(resumed, stored.keys)
    load_shared(resumed, tmp_path / "stored")
    assert load_given(given, tmp_path / "stored") == []
    assert "0.weight" in shared_tensors(fresh)
    for model in (resumed, given):
        assert digest(shared_tensors(model)) == digest(stored)
