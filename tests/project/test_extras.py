import shlex
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from peerd.extras import install_command


@pytest.mark.parametrize(
    ("extra", "packages"),
    [
        ("onnx", {"onnx", "onnxscript"}),
        ("privacy", {"opacus"}),
        ("tensorboard", {"tensorboard"}),
        ("timm", {"timm"}),
    ],
)
def test_the_advice_uses_this_python_keeps_torch_and_asks_no_index_for_peerd(extra, packages):
    python, *words = shlex.split(install_command(extra).removeprefix("sudo "))
    assert [python, *words[:3]] == [sys.executable, "-m", "pip", "install"]
    asked = {wanted.name: str(wanted.specifier) for wanted in map(Requirement, words[3:])}
    assert asked.pop("torch") == f"=={metadata.version('torch')}"
    assert asked.keys() == packages
