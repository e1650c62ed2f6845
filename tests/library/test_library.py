import runpy
import subprocess
import sys

import pytest
import torch

import peerd
from peerd.models.tensors import digest, shared_tensors, write_tensors
from tests.support.sites import ROOT, table_task, write_table


@pytest.fixture
def files(tmp_path):
    task = tmp_path / "task.toml"
    model = 'kind = "mlp"\ndropout = 0.1'
    task.write_text(table_task("batch_size = 40\nround_epochs = 2", model, rounds=2))
    return task, write_table(tmp_path / "rows.csv")


def bits(trained):
    return digest(shared_tensors(trained.model))


def test_importing_the_package_imports_nothing_else():
    script = "import sys; old = {*sys.modules}; import peerd; print(*{*sys.modules} - old)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "peerd\n"
    assert all(callable(getattr(peerd, name)) for name in peerd.__all__)


@pytest.mark.parametrize(
    ("every", "kinds"), [("batch", "bbebber" * 2), ("epoch", "eer" * 2), ("round", "rr")]
)
def test_events_come_as_finely_as_asked(files, every, kinds):
    assert "".join(event.kind[0] for event in peerd.train(*files, every=every)) == kinds


def test_the_run_and_its_caller_keep_their_own_randomness(files):
    undisturbed = bits(peerd.train(*files).finish())
    torch.manual_seed(1)
    run = peerd.train(*files, every="batch")
    drawn = [torch.rand(1) for _ in run]
    torch.manual_seed(1)
    assert drawn == [torch.rand(1) for _ in drawn]
    assert bits(run.finish()) == undisturbed


def test_a_stopped_run_gives_the_model_so_far(files, tmp_path):
    run = peerd.train(*files, every="batch")
    for event in run:
        if event.step == 3:
            run.stop()
    trained = run.finish()
    assert event.step == 3
    assert trained.evaluate(files[1])["samples"] == 100
    assert bits(trained) != bits(peerd.train(*files).finish())

    write_tensors(shared_tensors(trained.model), tmp_path / "first.safetensors")
    with peerd.train(*files, weights=tmp_path / "first.safetensors") as untouched:
        pass
    assert bits(untouched.finish()) == bits(trained)


def test_mistakes_get_a_sentence(files, tmp_path):
    task, rows = files
    for arguments, message in [
        ({"task": task}, "task file and its data"),
        ({"task": task, "data": rows, "every": "step"}, "choose 'batch'"),
        ({"task": task, "data": rows, "device": "cuda:99"}, "no device 'cuda:99'"),
        ({"task": tmp_path / "absent.toml", "data": rows}, r"absent\.toml"),
        ({"task": task, "home": tmp_path}, "pass only home="),
        ({"home": tmp_path}, "peerd create"),
    ]:
        with pytest.raises(peerd.PeerdError, match=message):
            peerd.train(**arguments)


def test_the_library_example_learns(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples/library.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 0.8


def test_a_callers_no_grad_and_torch_device_change_nothing(files):
    with torch.no_grad():
        trained = peerd.train(*files, device=torch.device("cpu")).finish()
    assert bits(trained) == bits(peerd.train(*files, device="cpu").finish())
