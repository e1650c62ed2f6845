"""The demo's data, dealt out so that no site can learn the task alone."""

from collections import Counter
from pathlib import Path

import numpy as np

IMAGES = Path(__file__).with_name("fashion-mnist.npz")
TASK = Path(__file__).with_name("task.toml")

# Every class is at two sites, which hold different images of it.
CLASSES_AT = {
    "berlin": (0, 1, 2, 3, 4),
    "lagos": (5, 6, 7, 8, 9),
    "lima": (0, 2, 4, 5, 7),
    "osaka": (1, 3, 6, 8, 9),
}


def deal(folder: Path) -> tuple[dict[str, Path], Path]:
    """Write each site's file, and one of test images that no site holds."""
    sites = {name: folder / f"{name}.npz" for name in CLASSES_AT}
    test = folder / "test.npz"
    with np.load(IMAGES) as packed:
        images, labels = packed["train_images"], packed["train_labels"]
        np.savez(test, images=packed["test_images"], labels=packed["test_labels"])
    dealt: Counter[int] = Counter()
    for name, classes in CLASSES_AT.items():
        rows = np.concatenate([np.flatnonzero(labels == c)[dealt[c] :: 2] for c in classes])
        dealt.update(classes)
        np.savez(sites[name], images=images[rows], labels=labels[rows])
    return sites, test
