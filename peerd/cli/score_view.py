"""The figures of `peerd evaluate`, as text for a terminal."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from peerd.cli.terminal import table
from peerd.errors import printable

if TYPE_CHECKING:
    from peerd.objectives.objective import Objective

MAX_MATRIX_CLASSES = 20  # a wider confusion matrix is left to --json
MAX_NAME_CHARACTERS = 40

Figures = Mapping[str, Any]


def shown(value: float | None) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 1e6 else f"{value:.3e}"


def describe_scores(objective: "Objective", figures: Figures) -> list[str]:
    local = figures.get("local")
    models = {"shared": figures, "this site alone": local} if local else {"value": figures}
    rows = [[key, *(shown(model[key]) for model in models.values())] for key in objective.headlines]
    lines = table([f"round {figures['round']}", *models], rows)
    if figures["skipped"]:
        lines.append(f"Skipped {figures['skipped']:,}; `peerd data check` says why.")
    if "classes" in figures:
        lines += describe_classes(figures)
    return [*lines, "", verdict(objective, figures, local)] if local else lines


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


def verdict(objective: "Objective", shared: Figures, local: Figures) -> str:
    key = objective.compared_by
    gain = (shared[key] - local[key]) * (1 if objective.higher_is_better else -1)
    if key == "accuracy":
        margin = f"{abs(gain) * 100:.1f} points of accuracy"
        level = margin.startswith("0.0 ")
    else:
        margin = f"{shown(abs(gain))} in {key}"
        level = shown(local[key]) == shown(shared[key])
    sample = f"On these {shared['samples']:,} samples the shared model is"
    if level:
        return f"{sample} level with training alone."
    return f"{sample} {'better' if gain > 0 else 'worse'} than training alone, by {margin}."
