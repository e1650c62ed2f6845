"""What an export of a segmentation model holds besides its weights: the code that runs it.

The code is peerd's own, copied, so the two cannot come to differ.
"""

from pathlib import Path
from typing import Any

from peerd.data import scans
from peerd.models import unet
from peerd.objectives.objective import Objective
from peerd.task.segmentation import SegmentationData, UnetModel

USAGE = """```sh
peerd predict --model . --data SCANS --output MASKS
peerd evaluate --model . --data PATH
```

Without peerd, `predict.py` writes the same masks:

```sh
pip install {packages} pillow nibabel pydicom
python predict.py SCANS MASKS
```

`preprocessing.json` has its settings. Compressed DICOM also needs `pylibjpeg[libjpeg,openjpeg]`."""


def write_segmenter(data: SegmentationData, objective: Objective, folder: Path) -> dict[str, Any]:
    """Copy the code, and return what preprocessing.json says of the inputs."""
    task = objective.task
    sources = {f"scans/{file.name}": file for file in Path(scans.__file__).parent.glob("*.py")}
    sources |= {"predict.py": Path(__file__).with_name("segment_alone.py")}
    settings: dict[str, Any] = {
        "kind": "segmentation",
        "shape": [data.channels, *data.patch],
        "spacing": data.spacing,
        "window": data.window,
        "batch_size": task.training.batch_size,
    }
    if isinstance(task.model, UnetModel):
        sources["unet.py"], settings["unet"] = Path(unet.__file__), task.model.arguments(data)
    (folder / "scans").mkdir()
    for name, file in sources.items():
        code = file.read_text("utf-8").replace(scans.__name__, "scans")
        (folder / name).write_text(code.replace(unet.__name__, "unet"), "utf-8")
    return settings


def segmenter_usage(model: object) -> str:
    if isinstance(model, UnetModel):
        return USAGE.format(packages="torch safetensors")
    needs = " The model is a site's own, so `predict.py` needs an export that was made with --onnx."
    return USAGE.format(packages="onnxruntime") + needs
