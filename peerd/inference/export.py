"""Write a folder from which a model can be used without its swarm, and without peerd.

It holds the weights, ONNX for any batch size if asked for, and a model card: what the model is, and
the record of the run that made it.
"""

import importlib.util
import json
import logging
import re
import time
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from peerd import __version__
from peerd.api.reports import PrivacyReport
from peerd.config.home import Home
from peerd.data.scaling import Scaling
from peerd.data.warm_start import origin_metadata
from peerd.errors import PeerdError, printable
from peerd.extras import install_command
from peerd.inference.coefficients import coefficients_of
from peerd.inference.loading import TrainedModel, rebuild_at
from peerd.inference.segmenter import segmenter_usage, write_segmenter
from peerd.inference.table_export import table_usage, write_table_reader
from peerd.models.published import published_kind
from peerd.models.tensors import local_tensors, read_tensors, whole_tensors, write_tensors
from peerd.objectives.choose import objective_for
from peerd.objectives.objective import Objective
from peerd.store import versions
from peerd.store.checkpoints import MODEL
from peerd.store.versions import Version
from peerd.task.data import ImageData, TableData
from peerd.task.language import TextData
from peerd.task.linear import LinearModel
from peerd.task.model import ExternalModel
from peerd.task.schema import Task
from peerd.task.segmentation import SegmentationData

PREPROCESSING_FORMAT = 1
OWN_WEIGHTS = "peerd.safetensors"  # where model.safetensors is in the layout of transformers

SCAN_INPUTS = {
    "scans": "DICOM and NIfTI are rescaled to their own units, mapped from the window to 0 to 1, "
    "clipped, and inverted if MONOCHROME1. Without a window, a DICOM file's own applies, or else "
    'the image\'s lowest and highest value, as with "range". A volume is in RAS order.'
}

USAGE = """```sh
peerd predict --model . --data PATH
peerd evaluate --model . --data PATH
```

Without peerd, run `model.onnx`, which `peerd export --onnx` writes. `preprocessing.json` describes
its inputs and outputs."""
PICTURE_USAGE = """ For an 8-bit picture without transparency:

```python
import json, numpy, onnxruntime
from PIL import Image, ImageOps

channels, height, width = json.load(open("preprocessing.json"))["shape"]
image = ImageOps.exif_transpose(Image.open("picture.png")).convert("RGB" if channels == 3 else "L")
pixels = numpy.atleast_3d(image.resize((width, height), Image.Resampling.BILINEAR))
inputs = pixels.transpose(2, 0, 1)[None].astype("float32") / 255
outputs = onnxruntime.InferenceSession("model.onnx").run(None, {"inputs": inputs})[0]
```"""

MAX_INLINE_BYTES = 1_500_000_000  # a protobuf holds 2 GB, so larger weights get a file of their own
TRACED_BATCH = 2  # the exporter would take a size of 1 for a constant

MAX_LISTED_ROUNDS = 50
MAX_TEXT_CHARACTERS = 2000
METRICS = ("loss", "validation_loss", "validation_accuracy", "validation_dice")

_MARKUP = re.compile(r"[\\`*_\[\]<>|&#~]|(?<=\w):(?=//)")


def export(
    home: Home,
    version: Version,
    folder: Path,
    *,
    onnx: bool = False,
    merge: bool = True,
    spent: PrivacyReport | None = None,
) -> None:
    task = version.stored.task
    if onnx and isinstance(task.model, ExternalModel):
        raise PeerdError("peerd has only the weights of an external model; leave out --onnx.")
    if onnx and (published := published_kind(task)) and not published.has_onnx:
        raise PeerdError("Leave out --onnx, and convert the exported folder with Optimum.")
    if not merge and getattr(task.model, "fine_tune", None) != "lora":
        raise PeerdError(f"Task {task.name} has no LoRA adapters; leave out --no-merge.")
    if task.privacy:  # no noise covers this site's own losses
        version = replace(version, rounds=[replace(r, metrics={}) for r in version.rounds])
    with versions.new_folder(folder) as draft:
        if isinstance(task.model, ExternalModel):
            write_tensors(read_tensors(version.stored.weights), draft / MODEL)
            versions.seal(draft, version, MODEL, {}, whole=False)
        else:
            trained = rebuild_at(home, version)
            write_model(trained, version, draft, merge)
            if onnx:
                write_onnx(trained.model, task, draft / "model.onnx")
        if isinstance(task.data, TableData | ImageData | SegmentationData):
            objective = objective_for(task)
            described = {"preprocessing.json": preprocessing(task.data, objective, version, draft)}
            for name, content in (described | objective.export_files()).items():
                write_json(draft / name, content)
        if (coefficients := coefficients_of(version.stored)) is not None:
            write_json(draft / "coefficients.json", msgspec.to_builtins(coefficients))
        (draft / "README.md").write_text(model_card(version, spent), "utf-8")


def write_model(trained: TrainedModel, version: Version, folder: Path, merge: bool) -> None:
    """The whole model, so that it opens without a hub or the weights that it started from."""
    weights, local = MODEL, list(local_tensors(trained.model))
    files = {role: path for role, path in version.stored.files.items() if role != "weights"}
    if published := published_kind(trained.task):
        files |= published.export(trained.model, trained.task, trained.site, folder, merge)
        weights = OWN_WEIGHTS
    metadata = {"format": "pt"} | origin_metadata(version.stored)
    write_tensors(whole_tensors(trained.model), folder / weights, metadata)
    versions.seal(folder, version, weights, files, whole=True, local_tensors=local)


def preprocessing(
    data: TableData | ImageData | SegmentationData,
    objective: Objective,
    version: Version,
    folder: Path,
) -> dict[str, Any]:
    if isinstance(data, SegmentationData):
        inputs = write_segmenter(data, objective, folder)
        return {"format": PREPROCESSING_FORMAT, **inputs, "output": objective.describe_output({})}
    scaling = Scaling(data)
    scaling.use(version.stored.task.split_statistics(version.stored.statistics)[0])
    scales = {
        column: {"centre": float(centre), "spread": float(spread)}
        for column, centre, spread in zip(
            data.scaled, scaling.centres, scaling.spreads, strict=True
        )
    }
    if isinstance(data, TableData):
        inputs = write_table_reader(objective.task, data, scales, folder)
    else:
        inputs = image_inputs(data)
    return {"format": PREPROCESSING_FORMAT, **inputs, "output": objective.describe_output(scales)}


def image_inputs(data: ImageData) -> dict[str, Any]:
    shape = [data.channels, *data.size]
    inputs = {"kind": "image", "shape": shape, "fit": "stretch, bilinear"}
    return inputs | ({"window": data.window} if data.window else {"divide_by": 255}) | SCAN_INPUTS


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8")


class Exported(nn.Module):
    """The model as peerd calls it, so that the file's outputs have the same shape."""

    def __init__(self, model: nn.Module, task: Task) -> None:
        super().__init__()
        self.model, self.objective = model, objective_for(task)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.objective.outputs(self.model, inputs)


def write_onnx(model: nn.Module, task: Task, path: Path) -> None:
    if importlib.util.find_spec("onnxscript") is None:
        raise PeerdError(f"--onnx needs the exporter; run `{install_command('onnx')}`.")
    free = {0: "batch", 1: "tokens"} if isinstance(task.data, TextData) else {0: "batch"}
    weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                Exported(model, task).eval(),
                (example_input(model, task),),
                path,
                input_names=["inputs"],
                output_names=["outputs"],
                dynamic_shapes=(free,),
                external_data=weight_bytes > MAX_INLINE_BYTES,
                custom_translation_table={torch.ops.aten.squeeze.default: _squeeze_as_traced},
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise PeerdError(
            f"PyTorch cannot write this model as ONNX ({printable(cause)}); leave out --onnx."
        ) from None


def _squeeze_as_traced(value: Any) -> Any:
    """ONNX's bare Squeeze would drop a batch of one, which the traced graph does not expect."""
    from onnxscript import opset18

    axes: Any = [axis for axis, size in enumerate(value.shape) if size == 1]
    return opset18.Squeeze(value, axes) if axes else opset18.Identity(value)


def example_input(model: nn.Module, task: Task) -> Tensor:
    data, dtype = task.data, next(model.parameters()).dtype
    if isinstance(task.model, LinearModel):  # it keeps float64 to itself
        dtype = torch.float32
    if isinstance(data, TableData):
        return torch.zeros(TRACED_BATCH, data.width, dtype=dtype)
    if isinstance(data, ImageData):
        return torch.zeros(TRACED_BATCH, data.channels, *data.size, dtype=dtype)
    if isinstance(data, SegmentationData):
        return torch.zeros(TRACED_BATCH, data.channels, *data.patch, dtype=dtype)
    assert isinstance(data, TextData)
    return torch.zeros(TRACED_BATCH, data.context_length, dtype=torch.int64)


def plain(text: str) -> str:
    """Foreign text that Markdown shows as it is."""
    return _MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split()), MAX_TEXT_CHARACTERS))


def model_card(version: Version, spent: PrivacyReport | None) -> str:
    stored, task = version.stored, version.stored.task
    taken = Counter(name for report in version.rounds for name in report.participants)
    facts = {
        "Task": f"{task.name}, version {stored.task_version}",
        "Model": str(task.model.__struct_config__.tag),
        "Data": task.data_description,
        "Classes": ", ".join(getattr(task.data, "class_names", ())),
        "Labels": ", ".join(getattr(task.data, "labels", None) or ()),
        "Objective": task.objective.factory if task.objective else "",
        "Local tensors": describe_local(version),
        "Round": f"{stored.round} of {task.training.rounds}",
        "Digest": stored.model_digest,
        "Scheme": task.scheme,
        "Aggregation": describe_aggregation(task),
        "Differential privacy": describe_privacy(task, spent),
        "Sites (rounds)": ", ".join(f"{name} ({count})" for name, count in sorted(taken.items())),
        "Exported": f"{moment(time.time())} UTC, by peerd {__version__}",
    }
    sections = [
        f"# {plain(task.title or task.name)}",
        plain(task.summary),
        table(["", ""], ([key, value] for key, value in facts.items() if value)),
        "`task.toml` has every setting of the run.",
        "## Use",
        usage(task),
        "## Rounds",
        describe_rounds(version),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def describe_local(version: Version) -> str:
    if not (patterns := ", ".join(getattr(version.stored.task.model, "local", ()))):
        return ""
    if version.stored.local is None:
        return (
            f"the tensors that match {patterns} stay at each site. The exporting site did not "
            "train, so they have their first values here, and the model may predict badly"
        )
    return (
        f"it holds the exporting site's own tensors that match {patterns}, which peerd.json lists. "
        "They were trained on that site's data alone; no secure sum and no digest covers them"
    )


def describe_aggregation(task: Task) -> str:
    if task.scheme == "local":
        return "none: one site trained alone"
    seen = "masked" if task.secure else "not masked, so sites saw each other's"
    return f"{task.aggregation.kind}, at least {task.min_peers} sites; updates were {seen}"


def describe_privacy(task: Task, spent: PrivacyReport | None) -> str:
    if task.privacy is None:
        return "none: the weights may reveal something of the training data"
    if spent is None:
        return f"for each {task.privacy.unit}"
    return (
        f"for each {spent.unit}; the exporting site had spent epsilon {spent.epsilon:.3g} at delta "
        f"{spent.delta:g} over all its tasks; not covered: {', '.join(spent.not_covered)}"
    )


def usage(task: Task) -> str:
    if isinstance(task.model, ExternalModel):
        return (
            "`model.safetensors` holds the tensors that the swarm averaged, without frozen "
            "parameters or second names of tied ones. Load it into the training script's model."
        )
    if published := published_kind(task):
        return published.usage(task)
    if isinstance(task.data, SegmentationData):
        return segmenter_usage(task.model)
    if isinstance(task.data, TableData):
        return table_usage(task)
    plain_pictures = (
        isinstance(task.data, ImageData) and len(task.data.size) == 2 and not task.data.window
    )
    return USAGE + PICTURE_USAGE * plain_pictures


def describe_rounds(version: Version) -> str:
    listed = version.rounds[-MAX_LISTED_ROUNDS:]
    keys = [key for key in METRICS if any(key in report.metrics for report in listed)]
    rows = (
        [
            str(report.round),
            moment(report.time),
            str(len(report.participants)),
            report.model_digest[:12],
            *(f"{report.metrics[key]:.4g}" if key in report.metrics else "" for key in keys),
        ]
        for report in listed
    )
    note = f"The exporting site recorded {len(version.rounds)} rounds; `peerd.json` has them all."
    if keys:
        note += " The figures are of that site's data only."
    return f"{note}\n\n{table(['round', 'UTC', 'sites', 'digest', *keys], rows)}"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *([plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))
