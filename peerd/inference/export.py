"""Write a folder from which a model can be used without its swarm, and without peerd."""

import json
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from peerd.api.reports import PrivacyReport
from peerd.config.home import Home
from peerd.data.scaling import Scaling
from peerd.errors import PeerdError
from peerd.inference.card import model_card
from peerd.inference.loading import TrainedModel, rebuild_at, whole_tensors
from peerd.inference.onnx_file import write_onnx
from peerd.models.tensors import read_tensors, write_tensors
from peerd.objectives.choose import objective_for
from peerd.objectives.objective import Objective
from peerd.store import versions
from peerd.store.checkpoints import MODEL
from peerd.store.versions import Version
from peerd.task.data import ImageData, TableData
from peerd.task.language import GptModel
from peerd.task.model import ExternalModel

FORMAT = 1  # of preprocessing.json
GPT_WEIGHTS = "peerd.safetensors"  # beside a GPT, whose model.safetensors is transformers'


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
        if isinstance(task.data, TableData | ImageData):
            objective = objective_for(task)
            described = {"preprocessing.json": preprocessing(task.data, objective, version)}
            for name, content in (described | objective.export_files()).items():
                write_json(draft / name, content)
        (draft / "README.md").write_text(model_card(version, spent), "utf-8")


def write_model(trained: TrainedModel, version: Version, folder: Path, merge: bool) -> None:
    """The whole model, so that it opens without a hub or the weights that it started from."""
    weights = MODEL
    files = {role: path for role, path in version.stored.files.items() if role != "weights"}
    if isinstance(trained.task.model, GptModel):
        from peerd.models.gpt import export_gpt

        export_gpt(trained.model, trained.task, trained.site, folder, merge=merge)
        weights, files["config"] = GPT_WEIGHTS, folder / "config.json"
    write_tensors(whole_tensors(trained.model), folder / weights, {"format": "pt"})
    versions.seal(folder, version, weights, files, whole=True)


def preprocessing(
    data: TableData | ImageData, objective: Objective, version: Version
) -> dict[str, Any]:
    scaling = Scaling(data)
    scaling.use(version.stored.statistics)
    scales = {
        column: {"centre": float(centre), "spread": float(spread)}
        for column, centre, spread in zip(
            data.scaled, scaling.centres, scaling.spreads, strict=True
        )
    }
    output = objective.describe_output(scales)
    if isinstance(data, ImageData):
        inputs = {"kind": "image", "shape": [data.channels, *data.size], "divide_by": 255}
        return {"format": FORMAT, **inputs, "fit": "stretch, bilinear", "output": output}
    features: list[dict[str, Any]] = [
        *({"column": column, "kind": "scaled", **scales[column]} for column in data.numeric),
        *({"column": column, "kind": "missing"} for column in data.numeric),
    ]
    for column, values in data.categorical.items():
        features += [{"column": column, "kind": "equals", "value": value} for value in values]
        features.append({"column": column, "kind": "missing"})
    inputs = {"kind": "table", "missing": data.missing, "features": features}
    return {"format": FORMAT, **inputs, "output": output}


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8")
