"""The report's sections in their order, with the coefficients and the methods."""

from collections.abc import Iterator
from typing import Any

from peerd.cli.report.blocks import (
    HIDDEN,
    Block,
    Grid,
    Listing,
    Sections,
    counted,
    coverage,
    number,
    span,
)
from peerd.cli.report.cohort import cohort_blocks
from peerd.cli.report.scores import comparison_blocks, score_blocks
from peerd.task.data import Labelled
from peerd.task.schema import Task

Json = dict[str, Any]

FAMILIES = {
    "logistic": "Logistic regression",
    "linear": "Linear regression",
    "cox": "Cox regression",
}


def sections(task: Task, report: Json) -> Sections:
    """None of them holds a site's departures, which are for its operator alone."""
    found = {
        "Cohort": cohort_blocks(report),
        "Coefficients": _coefficients(report),
        "Scores": score_blocks(report),
        "Tasks compared": comparison_blocks(report),
        "Methods": [" ".join(_methods(task, report)), *_digests(report)],
    }
    return {heading: blocks for heading, blocks in found.items() if blocks}


def introduction(task: Task, report: Json) -> list[str]:
    state = "finished after" if report["finished"] else "is unfinished, after"
    progress = (
        f"Task {report['version']}, {task.name}, {state} {counted(report['round'], 'round')}."
    )
    return [*filter(None, [task.summary, task.data_description]), progress]


def _coefficients(report: Json) -> list[Block]:
    if (fit := report["fit"]) is None:
        return []
    header = ["Term", "Estimate", "Standard error"]
    header += [fit["ratio_name"].capitalize(), "95% CI"] if fit["ratio_name"] else ["95% CI"]
    rows = []
    for term in report["coefficients"]:
        error = term["standard_error"]
        rows.append([term["name"], number(term["estimate"], error), number(error)])
        rows[-1] += _ratio(term) if fit["ratio_name"] else [span(term["interval"], error)]
    notes = list(fit["sentences"])
    if references := ", ".join(f"{name} = {value}" for name, value in fit["references"].items()):
        notes.insert(0, f"Reference categories: {references}.")
    caption = f"{FAMILIES[fit['family']]} on {coverage(fit, 'training sample')}"
    return [Grid(f"{caption}, in the columns' own units.", header, rows, notes)]


def _ratio(term: Json) -> list[str]:
    """To three digits, or to more where the interval is narrow."""
    if term["ratio"] is None:
        return [HIDDEN, HIDDEN]
    low, high = term["ratio_interval"]
    ratio, *ends = (number(x, min(x, 10 * (high - low))) for x in (term["ratio"], low, high))
    return [ratio, " to ".join(ends)]


def _methods(task: Task, report: Json) -> Iterator[str]:
    training, study = task.training, task.study
    if task.scheme == "local":
        yield f"The model was trained with peerd {report['peerd']} at one site."
    else:
        yield f"The model was trained with peerd {report['peerd']}, and no row left its site."
        how = "by secure aggregation" if task.secure else f"unmasked ({task.aggregation.kind})"
        yield f"Each round combined the terms of at least {task.min_peers} sites, {how}."
    if report["model"] == "linear":
        yield "The fit was by Newton's method on the summed derivatives; intervals are Wald's."
    elif task.data is not None:
        yield (
            f"Sites trained a model of kind {report['model']} with {training.optimizer}, from a "
            f"learning rate of {training.learning_rate:g}, in batches of {training.batch_size}."
        )
    if training.class_weights is not None:
        by = "their pooled counts" if training.class_weights == "balanced" else "the task's numbers"
        yield f"In training, classes were weighted by {by}."
    if getattr(task.model, "local", ()):
        yield "Each site kept some tensors of its own (model.local), and scored with them."
    if task.aggregation.bits < 32 or task.aggregation.rank:
        rank = f" and rank {task.aggregation.rank}" if task.aggregation.rank else ""
        yield f"Updates travelled at {task.aggregation.bits} bits{rank}."
    if training.patience:
        yield f"It was to stop after {counted(training.patience, 'round')} with no lower loss."
    if task.privacy is not None:
        yield "Updates were noised for differential privacy, as the task below sets out."
    if isinstance(task.data, Labelled) and study.evaluate:
        groups = f", keeping each {task.data.group} together" if task.data.group else ""
        yield (
            f"Each site held out {task.data.validation_split * 100:g}% of its samples{groups}, "
            "unless it gave a held-out file of its own or only scored."
        )
    if study.pools and task.scheme != "local":
        yield "The pooled figures are secure sums over one fixed set of sites."
    if "auroc" in (scores := report["scores"] or {}):
        yield (
            "AUROC and AUPRC come from pooled histograms of the scores, and the interval from "
            "DeLong's variance on the logit scale."
        )
        if "positive" not in scores:
            yield "Both are means over the classes, for which the interval is conservative."
    if study.pools and study.min_cell > 1:
        yield f"Counts below {study.min_cell} are hidden, with those that would give them away."


def _digests(report: Json) -> Iterator[Block]:
    best = report["best_scores"]
    rows = [["Swarm", report["swarm"]], ["Task", report["task_digest"]]]
    rows += [[f"Attached {role}", digest] for role, digest in report["files"].items()]
    if report["model_digest"]:
        rows.append([f"Model of round {report['round']}", report["model_digest"]])
    if best and best["round"] != report["round"] and report["model"] != "linear":
        rows.append([f"Model of round {best['round']}, the best", best["model_digest"]])
    if taken := report["participation"]:
        seen = report["rounds_seen"]
        names = ", ".join(n if count == seen else f"{n} ({count})" for n, count in taken.items())
        rows.append([f"Trained, in {counted(seen, 'round')}", names])
    yield Grid("What identifies this study. Digests are SHA-256.", [], rows, is_text=True)
    yield Listing("The task, as the owner signed it.", report["task"])
