"""The report's scores: tables, learning curves, ROC and calibration, and the tasks compared."""

from collections.abc import Iterator
from typing import Any

from peerd.cli.report.blocks import (
    HIDDEN,
    Block,
    Curve,
    Grid,
    Plot,
    Plots,
    coverage,
    number,
    percent,
    span,
)

Json = dict[str, Any]

MAX_MATRIX_CLASSES = 12  # more are left to --json
MAX_THRESHOLD_ROWS = 9
NOT_SCORES = {"round", "model_digest", "sites", "samples", "positive"}
COUNTS = {"tokens", "events"}  # which have no learning curve
TITLES = {"auroc": "AUROC", "auprc": "AUPRC", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}


def score_blocks(report: Json) -> list[Block]:
    if (newest := report["scores"]) is None:
        return list(_own_curve(report["this_site"]))
    best = _chosen(report)
    shown = {f"Round {newest['round']}": newest}
    notes = []
    if best["round"] != newest["round"]:
        shown = {f"Round {best['round']} (best)": best, **shown}
        notes.append(
            "The best round has the lowest loss on these very samples, which flatters its scores."
        )
    if newest["round"] != report["round"]:
        notes.append(f"Round {report['round']} has no pooled scores at this site.")
    rows = [[_title(key), *(_score(each, key) for each in shown.values())] for key in _keys(newest)]
    caption = f"Scores on {coverage(newest, 'held-out sample')}: {', '.join(report['scored_by'])}."
    return [
        Grid(caption, ["", *shown], rows, notes),
        *_learning_curves(report, best),
        *_ranking_plots(best),
        *_class_tables(best, report["min_cell"]),
    ]


def comparison_blocks(report: Json) -> list[Block]:
    if len(tasks := report["tasks"]) < 2:
        return []
    scores = [_chosen(task) if task["scores"] else {} for task in tasks]
    keys = list(dict.fromkeys(key for each in scores for key in _keys(each)))
    rows = [
        [
            f"{task['version']}. {task['name']}",
            task["model"],
            f"{task['round']}{'' if task['finished'] else ', unfinished'}",
            *(number(each.get(key)) for key in ("round", "sites", "samples")),
            *(_score(each, key) for key in keys),
        ]
        for task, each in zip(tasks, scores, strict=True)
    ]
    header = ["Task", "Model", "Rounds", "Round scored", "Sites", "Samples", *map(_title, keys)]
    caption = "Each task's pooled scores, of its best round or of a linear model's fit."
    note = "Scores can be compared only where the tasks hold the same samples out."
    return [Grid(caption, header, rows, [note])]


def _chosen(task: Json) -> Json:
    """A linear model's earlier rounds are steps towards one fit, and no choice."""
    is_fit = task["model"] == "linear"
    return dict(task["scores"] if is_fit else task["best_scores"] or task["scores"])


def _keys(scores: Json) -> list[str]:
    """Those of single numbers, in the objective's order."""
    numbers = (key for key, value in scores.items() if isinstance(value, int | float | None))
    return [key for key in numbers if key not in NOT_SCORES and not key.endswith("_interval")]


def _title(key: str, *, interval: bool = True) -> str:
    title = TITLES.get(key, key.replace("_", " ").capitalize())
    return f"{title} (95% CI)" if key == "auroc" and interval else title


def _score(scores: Json, key: str) -> str:
    value, interval = scores.get(key), scores.get(f"{key}_interval")
    text = percent(value) if key == "accuracy" else number(value)
    return f"{text} ({span(interval)})" if interval else text


def _series(name: str, history: list[Json], key: str) -> Curve:
    return Curve(name, [(e["round"], e[key]) for e in history if e.get(key) is not None])


def _own_curve(site: Json) -> Iterator[Block]:
    names = {"loss": "training", "validation_loss": "held out"}
    series = [_series(name, site["history"], key) for key, name in names.items()]
    if series := [each for each in series if each.points]:
        yield "No scores were pooled; `study.evaluate = true` in the task asks for them."
        caption = f"The loss at {site['name']} alone, by round."
        yield Plots(caption, [Plot("Round", "Loss", series)])


def _learning_curves(report: Json, best: Json) -> Iterator[Block]:
    history = report["history"]
    keys = [key for key in _keys(history[-1]) if key not in COUNTS]
    series = {key: _series("", history, key) for key in keys}
    marked = None if report["model"] == "linear" else best["round"]
    plots = [
        Plot("Round", _title(key, interval=False), [each], marked=marked)
        for key, each in series.items()
        if len(each.points) > 1
    ]
    caption = f"Learning curves on {coverage(history[-1], 'held-out sample')}."
    if plots:
        yield Plots(caption + " The dashed line is the best round." * bool(marked), plots)


def _ranking_plots(scores: Json) -> Iterator[Block]:
    entries = scores.get("classes") or scores.get("labels") or ()
    curves = {entry["name"]: entry for entry in entries if entry.get("calibration")}
    if scores.get("calibration"):
        curves = {scores["positive"]: scores}
    if not 0 < len(curves) <= MAX_MATRIX_CLASSES:
        return
    roc, calibration = [], []
    for name, each in curves.items():
        points = [(1 - point["specificity"], point["sensitivity"]) for point in each["thresholds"]]
        roc.append(Curve(f"{name}, AUROC {number(each['auroc'])}", [(1, 1), *points, (0, 0)]))
        groups = [(group["predicted"], group["observed"]) for group in each["calibration"]]
        calibration.append(Curve(name, groups))
    yield Plots(
        f"ROC and calibration of round {scores['round']}, on {coverage(scores, 'held-out sample')}."
        " Points are merged so that no small count lies between two; the AUROC is of all points.",
        [
            Plot("1 − specificity", "Sensitivity", roc, is_square=True),  # noqa: RUF001
            Plot("Predicted probability", "Observed share", calibration, is_square=True),
        ],
    )


def _class_tables(scores: Json, min_cell: int) -> Iterator[Block]:
    where = f"in round {scores['round']}, on {coverage(scores, 'held-out sample')}"
    if classes := scores.get("classes"):
        keys = [key for key in ("recall", "precision", "auroc", "auprc") if key in classes[0]]
        rows = [
            [each["name"], number(each.get("support")), *(_score(each, key) for key in keys)]
            for each in classes
        ]
        note = f"{HIDDEN} is undefined, or would give a count below {min_cell} away."
        notes = [note] * any(HIDDEN in row for row in rows)
        yield Grid(f"Each class {where}.", ["Class", "Samples", *map(_title, keys)], rows, notes)
        if (matrix := scores.get("confusion")) and len(classes) <= MAX_MATRIX_CLASSES:
            names = [each["name"] for each in classes]
            rows = [[name, *map(number, row)] for name, row in zip(names, matrix, strict=True)]
            note = (
                f"{HIDDEN} is a count below {min_cell}, or one that would give such a count away."
            )
            notes = [note] * any(None in row for row in matrix)
            yield Grid(f"Confusion matrix {where}.", ["True \\ predicted", *names], rows, notes)
    if labels := scores.get("labels"):
        keys = ["known", "positives", "auroc", "auprc"]
        rows = [[each["name"], *(_score(each, key) for key in keys)] for each in labels]
        yield Grid(f"Each label {where}.", ["Label", *map(_title, keys)], rows)
    if structures := scores.get("structures"):
        rows = [[each["name"], number(each["dice"])] for each in structures]
        yield Grid(f"Each structure {where}.", ["Structure", "Dice"], rows)
    if points := scores.get("thresholds"):
        tenths = (n / (MAX_THRESHOLD_ROWS + 1) for n in range(1, MAX_THRESHOLD_ROWS + 1))
        nearest = [min(points, key=lambda p: abs(p["threshold"] - tenth)) for tenth in tenths]
        rows = [
            [
                f"{point['threshold']:g}",
                percent(point["sensitivity"]),
                percent(point["specificity"]),
            ]
            for point in points
            if point in nearest
        ]
        caption = f'Calling "{scores["positive"]}" above each probability, {where}.'
        yield Grid(caption, ["Threshold", "Sensitivity", "Specificity"], rows)
