"""Predict masks with the model in this folder, with no peerd installed.

    python predict.py SCANS MASKS

SCANS is a file or a folder, and MASKS is a new folder. The model card lists the packages needed.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from peerd.data.scans.cases import find_cases, read_case, write_classes
from peerd.data.scans.grid import prepared, sliding_windows
from peerd.data.scans.scan import UnusableImage, Values
from peerd.data.scans.sources import sources_at

HERE = Path(__file__).parent


def load_model(settings: dict[str, Any]) -> Callable[[Values], Values]:
    if "unet" not in settings:  # a site's own model, whose code an export does not hold
        import onnxruntime

        session = onnxruntime.InferenceSession(HERE / "model.onnx")
        return lambda patches: session.run(None, {"inputs": patches})[0]

    import torch
    from safetensors.torch import load_file

    from peerd.models.unet import Unet

    model = Unet(**settings["unet"]).eval().requires_grad_(False)
    model.load_state_dict(load_file(HERE / "model.safetensors"))
    return lambda patches: model(torch.from_numpy(patches)).numpy()


def main(scans: Path, masks: Path) -> None:
    settings = json.loads((HERE / "preprocessing.json").read_text("utf-8"))
    channels, *patch = settings["shape"]
    numbers = [values[0] for values in settings["output"]["structures"].values()]
    model, folder = load_model(settings), scans if scans.is_dir() else scans.parent
    cases = find_cases(folder, sources_at(scans, len(patch)), channels)
    if not (cases := [case for case in cases if case.channels]):
        sys.exit(f"{scans} holds no image.")
    for case in cases:
        try:
            scan = read_case(case, len(patch), channels)
            values = prepared(scan, settings["window"], settings["spacing"], len(numbers) + 1)
        except UnusableImage as error:
            sys.exit(f"{case.name!r} is {error}.")
        logits = sliding_windows(model, values, patch, settings["batch_size"])
        shape = scan.values.shape[1:]
        print(write_classes(logits, numbers, shape, scan.write_mask, masks, case.name))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
