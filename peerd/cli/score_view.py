"""The figures of `peerd evaluate`, as text for a terminal."""

from collections.abc import Mapping
from typing import Any

from peerd.cli.terminal import table
from peerd.errors import printable

MAX_MATRIX_CLASSES = 20  # a wider confusion matrix is left to --json
MAX_NAME_CHARACTERS = 40

Figures = Mapping[str, Any]
HEADLINES = ("samples", "tokens", "loss", "perplexity", "accuracy", "auroc", "rmse", "mae", "r2")


def shown(value: float | None) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 1e6 else f"{value:.3e}"


def describe_scores(figures: Figures) -> list[str]:
    local = figures.get("local")
    models = {"shared": figures, "this site alone": local} if local else {"value": figures}
    regression = "rmse" in figures
    keys = [key for key in HEADLINES if key in figures and not (regression and key == "accuracy")]
    rows = [[key, *(shown(model[key]) for model in models.values())] for key in keys]
    lines = table([f"round {figures['round']}", *models], rows)
    if figures["skipped"]:
        lines.append(f"Skipped {figures['skipped']:,}; `peerd data check` says why.")
    if "classes" in figures:
        lines += describe_classes(figures)
    return [*lines, "", verdict(figures, local)] if local else lines


def describe_classes(figures: Figures) -> list[str]:
    keys = ("precision", "recall", "auroc", "support")
    classes = figures["classes"]
    names = [printable(entry["name"], MAX_NAME_CHARACTERS) for entry in classes]
    rows = [
        [name, *(shown(c[key]) for key in keys)] for name, c in zip(names, classes, strict=True)
    ]
    lines = ["", *table(["class", *keys], rows)]
    if figures["auroc_samples"] < figures["samples"]:
        lines.append(f"AUROC is of {figures['auroc_samples']:,} samples drawn at random.")
    if len(names) <= MAX_MATRIX_CLASSES:
        counts = zip(names, figures["confusion"], strict=True)
        matrix = [[name, *map(str, row)] for name, row in counts]
        lines += ["", *table(["true \\ predicted", *names], matrix)]
    return lines


def verdict(shared: Figures, local: Figures) -> str:
    if "classes" in shared:
        gain = shared["accuracy"] - local["accuracy"]
        margin = f"{abs(gain) * 100:.1f} points of accuracy"
        level = margin.startswith("0.0 ")
    else:
        key = "rmse" if "rmse" in shared else "loss"
        gain = local[key] - shared[key]
        margin = f"{shown(abs(gain))} in {key}"
        level = shown(local[key]) == shown(shared[key])
    sample = f"On these {shared['samples']:,} samples the shared model is"
    if level:
        return f"{sample} level with training alone."
    return f"{sample} {'better' if gain > 0 else 'worse'} than training alone, by {margin}."
