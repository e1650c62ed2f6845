"""The model card of an export: what the model is, and the record of the run that made it."""

import re
import time
from collections import Counter
from collections.abc import Iterable

from peerd import __version__
from peerd.api.reports import PrivacyReport
from peerd.errors import printable
from peerd.store.versions import Version
from peerd.task.language import GptModel
from peerd.task.model import ExternalModel
from peerd.task.schema import Task

MAX_LISTED_ROUNDS = 50
MAX_TEXT_CHARACTERS = 2000
METRICS = ("loss", "validation_loss", "validation_accuracy")

_MARKUP = re.compile(r"[\\`*_\[\]<>|&#~]|(?<=\w):(?=//)")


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
    if isinstance(task.model, GptModel):
        return '`transformers` opens this folder, and so does `peerd generate --model . "prompt"`.'
    return (
        "```sh\npeerd predict --model . --data PATH\npeerd evaluate --model . --data PATH\n```\n\n"
        "`preprocessing.json` describes the inputs and outputs for use without peerd."
    )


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
