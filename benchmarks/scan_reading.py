"""How the time and memory of opening scans grow with their number.

Each reading runs in a fresh process. Memory is its peak, and time is CPU time without start-up
and imports. The scans are links to one made-up scan, which is decoded and stored for each.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.table_reading import peak_bytes

SHAPE = (64, 64, 16)
CLASSES = 'kind = "image"\nchannels = 1\nclasses = ["a", "b"]\n'
CASES = {  # the task's [data], and its model
    "nifti_masks": ('kind = "segmentation"\nstructures = ["s"]\npatch = [16, 16, 16]', "unet"),
    "dicom_series": (CLASSES + "size = [64, 64, 16]", "cnn"),
    "dicom_files": (CLASSES + "size = [64, 64]", "cnn"),
}
SCANS_PER_UNIT = {"nifti_masks": 4, "dicom_series": 1, "dicom_files": 10}


def write_originals(folder: Path) -> None:
    import nibabel
    import pydicom

    volume = np.random.default_rng(0).integers(4096, size=SHAPE, dtype=np.uint16)
    for name, values in (("images", volume), ("masks", (volume > 4000).astype(np.uint8))):
        nibabel.Nifti1Image(values, np.eye(4)).to_filename(folder / f"{name}.nii.gz")
    for height in range(SHAPE[2]):
        dataset = pydicom.Dataset()
        dataset.set_pixel_data(volume[..., height].copy(), "MONOCHROME2", 12)
        dataset.SOPClassUID, dataset.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
        dataset.ImagePositionPatient, dataset.PixelSpacing = [0, 0, height], [1, 1]
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.save_as(folder / f"{height}.dcm", enforce_file_format=True)


def link_scans(case: str, count: int, originals: Path, folder: Path) -> None:
    for number in range(count):
        links = {
            "nifti_masks": {f"{n}/{number}.nii.gz": f"{n}.nii.gz" for n in ("images", "masks")},
            "dicom_series": {f"a/{number}/{z}": f"{z}.dcm" for z in range(SHAPE[2])},
            "dicom_files": {f"a/{number}": "0.dcm"},
        }
        for link, original in links[case].items():
            (folder / link).parent.mkdir(parents=True, exist_ok=True)
            (folder / link).symlink_to(originals / original)


def read_once(case: str, path: Path) -> dict[str, float]:
    # Imported here to keep the parent small, since a child's peak starts at its parent's size.
    import nibabel  # noqa: F401
    import pydicom  # noqa: F401

    from peerd.data.examples import Site
    from peerd.data.open import open_examples
    from peerd.task.parse import parse_task

    data, model = CASES[case]
    text = f'name = "t"\n[data]\n{data}\n[model]\nkind = "{model}"\n[training]\nrounds = 1'
    task, started = parse_task(text, case), time.process_time()
    examples = open_examples(task, path, Site())
    for _ in examples.scored_batches(np.arange(len(examples)), 4):
        pass
    seconds = time.process_time() - started
    return {"scans": len(examples), "seconds": seconds, "peak_megabytes": peak_bytes() / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=20, help="of the smaller set")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=list(CASES))
    parser.add_argument("--read", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.read:
        print(json.dumps(read_once(options.read[0], Path(options.read[1]))))
        return
    with tempfile.TemporaryDirectory() as scratch:
        write_originals(folder := Path(scratch))
        for case in [options.only] if options.only else CASES:
            unit = SCANS_PER_UNIT[case]
            runs: dict[int, list[dict[str, float]]] = {1: [], 10: []}
            for times in runs:
                link_scans(case, times * unit * options.series, folder, folder / f"{case}{times}")
            for times in list(runs) * options.repeats:  # in turn, so that both meet the same load
                command = [sys.executable, "-m", __spec__.name, "--read", case]
                output = subprocess.check_output([*command, folder / f"{case}{times}"])
                runs[times].append(json.loads(output))
            few, many = (
                {key: median(r[key] for r in own) for key in own[0]} for own in runs.values()
            )
            ratio = many["seconds"] / few["seconds"]
            print(json.dumps({"case": case, "few": few, "many": many, "time_ratio": ratio}))


if __name__ == "__main__":
    main()
