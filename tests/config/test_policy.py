"""The floors that a site sets."""

import pytest

from peerd.config.policy import member_allowed, model_refusal, task_refusal
from peerd.config.settings import Policy
from tests.support.privacy_tasks import IMAGES, MLP, TABLE, make_task

SITE = 'unit = "site"\nradius = 1.0\nepsilon = 3.0\n'
CUSTOM = IMAGES + '[model]\nkind = "custom"\nfactory = "lab.nets:build"'
TABLE_MLP = '\n[model]\nkind = "mlp"'
GPT_FOLDER = '[data]\nkind = "text"\n[model]\nkind = "gpt"\npretrained = "/srv/own"'


@pytest.mark.parametrize(
    ("policy", "held", "accepted", "key"),
    [
        (Policy(min_peers=4), {}, {"aggregation": "min_peers = 4"}, "min_peers"),
        (Policy(secure_only=True), {"aggregation": 'kind = "mean"'}, {}, "secure_only"),
        (Policy(secure_only=True), {"aggregation": 'kind = "robust"'}, {}, "secure_only"),
        (Policy(max_epsilon=5), {}, {"privacy": SITE}, "max_epsilon"),
        (
            Policy(max_epsilon=5, min_peers=2),
            {"privacy": SITE + "honest_members = 3"},
            {"privacy": SITE + "honest_members = 2"},
            "min_peers",
        ),
        (
            Policy(max_epsilon=5),
            {"privacy": SITE, "model": TABLE + TABLE_MLP},
            {"privacy": SITE, "model": TABLE + "scaling = {age = [50, 10]}" + TABLE_MLP},
            "max_epsilon",
        ),
        (Policy(), {"model": CUSTOM}, {"model": MLP}, "allowed_models"),
        (Policy(allowed_models=["gpt", "mlp"]), {"model": GPT_FOLDER}, {"model": MLP}, "allowed"),
        (Policy(allowed_models=["custom", "mlp"]), {"model": CUSTOM}, {"model": MLP}, "allowed"),
        (Policy(allowed_models=["lab.nets:build"]), {"model": MLP}, {"model": CUSTOM}, "allowed"),
    ],
)
def test_a_task_below_a_floor_is_refused(policy, held, accepted, key):
    assert f"policy.{key}" in task_refusal(make_task(**held), policy).remedy
    assert task_refusal(make_task(**accepted), policy) is None


def test_a_local_task_meets_every_floor_but_the_allowed_models():
    strict = Policy(min_peers=5, secure_only=True, max_epsilon=1)
    assert task_refusal(make_task(top='scheme = "local"'), strict) is None
    assert task_refusal(make_task(top='scheme = "local"', model=CUSTOM), strict)


def test_a_timm_model_is_allowed_by_kind_or_by_name():
    task = make_task(model=IMAGES + '[model]\nkind = "timm"\nname = "resnet18"')
    assert model_refusal(task, ["timm"]) is model_refusal(task, ["timm/resnet18"]) is None
    assert "timm/resnet18" in model_refusal(task, ["timm/resnet50"])


def test_only_a_whole_listed_fingerprint_is_allowed():
    ours = "0A1B-2C3D-4E5F-6071-8293-A4B5"
    assert member_allowed(Policy(), ours)
    assert member_allowed(Policy(members=[ours.lower().replace("-", "")]), ours)
    assert not member_allowed(Policy(members=[ours[:9], ours[:-1] + "6"]), ours)
    assert not member_allowed(Policy(members=[]), ours)
