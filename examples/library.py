"""Train custom_model.toml in this process, with no daemon: python examples/library.py"""

import math
import random
import tempfile
from pathlib import Path

import peerd


def write_points(path: Path, count: int) -> Path:
    points = [(random.gauss(0, 1), random.gauss(0, 1)) for _ in range(count)]
    rows = [f"{x:.4f},{y:.4f},{'disc' if math.hypot(x, y) < 1.2 else 'ring'}" for x, y in points]
    path.write_text("\n".join(["x,y,part", *rows]))
    return path


with tempfile.TemporaryDirectory() as folder:
    task = Path(__file__).with_name("custom_model.toml")
    run = peerd.train(task, write_points(Path(folder, "train.csv"), 1000), every="round")
    for event in run:
        print(f"round {event.round}: held-out loss {event.metrics['validation_loss']:.3f}")
    trained = run.finish()
    figures = trained.evaluate(write_points(Path(folder, "test.csv"), 500))
    print(f"accuracy on new points: {figures['accuracy']:.3f}")
