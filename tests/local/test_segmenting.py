import json

from tests.support.commands import peerd
from tests.support.scans import phantom, write_nifti, write_series, write_volumes

TASK = """
name = "outlines"
[data]
kind = "segmentation"
structures = ["bright", "dark"]
patch = [8, 8, 8]
window = [0, 200]
validation_split = 0.4
[model]
kind = "unet"
filters = [8, 8]
norm = "none"
[training]
rounds = 2
round_steps = 25
batch_size = 4
learning_rate = 0.01
[study]
evaluate = true
min_cell = 2
"""


def test_three_sites_segment_and_pool_their_dice_and_no_name_is_stored_or_logged(tmp_path):
    (tmp_path / "task.toml").write_text(TASK)
    sites = [write_volumes(tmp_path / f"site{n}", range(n, 24, 3)) for n in range(3)]
    scan, mask = phantom(0, (9, 9, 9))
    write_series(sites[0] / "imagesTr/Secret series", scan)
    write_nifti(sites[0] / "labelsTr/Secret series.nii", mask)
    (sites[1] / "imagesTr/Secret_1.nii.gz").write_text("damaged")
    data = [word for site in sites for word in ("--data", site)]
    test, swarm = write_volumes(tmp_path / "test", [30, 31]), tmp_path / "swarm"
    command = ("simulate", tmp_path / "task.toml", *data, "--test", test, "--keep", swarm, "--json")
    assert json.loads(peerd(*command).stdout)["dice"] > 0.7
    scores = json.loads(peerd("report", "--home", swarm, "--json").stdout)["scores"]
    assert scores["dice"] > 0.7 and [s["name"] for s in scores["structures"]] == ["bright", "dark"]
    files = [file for file in swarm.rglob("*") if file.is_file()]
    assert any(file.suffix == ".log" for file in files)
    assert not [
        file for file in files if b"Secret" in (raw := file.read_bytes()) or b"MRN47" in raw
    ]
