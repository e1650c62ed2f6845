"""What may leave this site under differential privacy, and what it costs."""

import math
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from peerd.aggregation.dither import BELOW_MAX_UPDATE
from peerd.aggregation.ring import BLOCK_VALUES
from peerd.aggregation.update import MIN_BOUND, Update, bound_of, change, measure
from peerd.api import warning_kinds as kinds
from peerd.api.reports import Metrics, PrivacyReport, Problem
from peerd.config.home import Home
from peerd.config.policy import summed_columns
from peerd.config.settings import Policy
from peerd.errors import ConfigError, PeerdError, printable
from peerd.privacy.account import account_of, account_of_text
from peerd.privacy.accounting import ORDERS, Cost, epsilon, gaussian_cost, noise_multiplier
from peerd.privacy.ledger import Ledger, LedgerFiles, Unit
from peerd.privacy.noise import LARGEST_DRAW, add_noise
from peerd.store import statements
from peerd.task.schema import Task
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.values import Weights

SHARED_METRICS = ("loss", "accuracy", "validation_loss", "validation_accuracy")

# Per record, no parameter moves further than this in a round, unless `max_update` says otherwise.
DEFAULT_LARGEST_CHANGE = 16.0
# A share of noise must span this many gaps between floats, or rounding it tells what is underneath.
MIN_GAPS_PER_DEVIATION = 8


class PrivacyBudget:
    """Makes each update of one task private, and pays for it in the ledger before it is revealed.

    What was paid is never given back, and a ledger that cannot be read pays for nothing.
    """

    def __init__(self, task: Task, policy: Policy, ledger_path: Path, *, text: str = "") -> None:
        """Give the `text` of a task that came from a file: only that outlasts a changed default."""
        self._task, self._privacy, self._policy = task, task.privacy, policy
        self._path = ledger_path
        self._files = LedgerFiles(ledger_path, self._completed)
        self._run = secrets.token_hex(12)
        # Publishing the same settings again does not renew their target.
        self._account = account_of_text(text) if text else account_of(msgspec.to_builtins(task))
        self._site_cost: Cost | None = None
        if self._privacy and self._privacy.unit == "site":
            multiplier = noise_multiplier(self._privacy, task.training.rounds, gaussian_cost)
            self._site_cost = gaussian_cost(multiplier)

    def prepare(self, head: Weights, local: Weights, samples: int) -> Update:
        """The update as it may be released. Slow, so call it in a thread. Raises `NotFinite`."""
        if self._privacy:
            return private_update(self._task, head, local)
        return measure(head, local, 1 if self._task.aggregation.weights == "equal" else samples)

    def charge(self, cost: list[float]) -> None:
        """Pay for one update, on disk. If this raises, the update must not be released."""
        if self._privacy is None:
            self._note_unprotected()
            return

        def pay(ledger: Ledger) -> Ledger:
            after = self._after(ledger, cost).joined(Ledger(disclosed=self._disclosed()))
            if problem := self._overdraft(after):
                raise PeerdError(f"{problem.message} {problem.remedy}")
            return after

        self._files.change(pay)

    def exhausted(self, round_cost: list[float]) -> Problem | None:
        """Why another round cannot be paid for, if it cannot."""
        if self._privacy is None:
            return None
        try:
            return self._overdraft(self._after(self._files.read(), round_cost))
        except PeerdError as error:
            cause, _, remedy = str(error).rpartition("; ")
            return kinds.PRIVACY_LEDGER(cause=cause, advice=remedy[:1].upper() + remedy[1:])

    def report(self) -> PrivacyReport | None:
        if self._privacy is None:
            return None
        try:
            ledger = self._files.read()
        except PeerdError:
            return None  # `exhausted` says why
        unit, spent = ledger.total(self._privacy.unit, self._trusted())
        budget, delta = self._policy.max_epsilon, self._policy.delta
        if budget is None:
            alone = ledger.accounts.keys() <= {self._account}
            budget, delta = self._privacy.epsilon if alone else None, self._privacy.delta
        return PrivacyReport(
            unit=unit,
            epsilon=epsilon(spent, delta),
            delta=delta,
            budget=budget,
            not_covered=self._not_covered(ledger, unit),
        )

    def shareable(self, metrics: Metrics) -> Metrics:
        allowed = SHARED_METRICS if self._policy.share_metrics else ()
        return {name: metrics[name] for name in allowed if name in metrics}

    def _trusted(self) -> int:
        """On how many honest members of a roster the site counts now, also for earlier tasks."""
        assert self._privacy is not None
        if self._policy.max_epsilon is None:
            return self._privacy.honest_members
        return self._policy.min_peers or 1

    def _completed(self, ledger: Ledger) -> Ledger:
        lacking = any(account.honest_members is None for account in ledger.accounts.values())
        return ledger.completed(self._honest_members) if lacking else ledger

    @cached_property
    def _honest_members(self) -> dict[str, int]:
        """By account, from the tasks in the ledger's home, for ledgers that did not record it."""
        found = {self._account: self._privacy.honest_members} if self._privacy else {}
        home = Home(self._path.parent)
        for path in home.tasks.glob("*.json"):
            with suppress(PeerdError, OSError, ValueError):  # status then lists it as not covered
                signed_task = statements.load_signed_task(home, int(path.stem))
                if privacy := statements.task_of(signed_task).privacy:
                    found[account_of_text(signed_task.task)] = privacy.honest_members
        return found

    def _after(self, ledger: Ledger, reported: list[float]) -> Ledger:
        assert self._privacy is not None
        cost = np.array(reported, np.float64) if self._site_cost is None else self._site_cost
        if cost.shape != ORDERS.shape or not (np.isfinite(cost) & (cost >= 0)).all():
            raise PeerdError(
                "The trainer did not say what its steps cost in privacy, so nothing is released; "
                "use the built-in trainer of this version of peerd."
            )
        unit, honest = self._privacy.unit, self._privacy.honest_members
        return ledger.charged(self._account, unit, honest, cost, self._run)

    def _overdraft(self, after: Ledger) -> Problem | None:
        assert self._privacy is not None
        budget, target = self._policy.max_epsilon, self._privacy.epsilon
        overall = epsilon(after.total(self._privacy.unit, self._trusted())[1], self._policy.delta)
        if budget is not None and overall > budget:
            return kinds.PRIVACY_BUDGET(
                whose="This site's", what="epsilon", epsilon=overall, limit=budget
            )
        own = epsilon(after.accounts[self._account].cost, self._privacy.delta)
        if target is not None and own > target:
            remedy = "To release more, ask the swarm's owner to publish a task with a new target."
            return kinds.PRIVACY_BUDGET(
                remedy, whose="The task's", what="its epsilon", epsilon=own, limit=target
            )
        return None

    def _note_unprotected(self) -> None:
        """So that a later private task does not claim more than is true."""
        with suppress(PeerdError):  # a task without [privacy] has no budget to protect
            if self._task.scheme != "local" and not self._files.read().unprotected:
                self._files.change(Ledger(unprotected=True).joined)

    def _disclosed(self) -> list[str]:
        applies = {
            # The model holds them, so even a local task hands them on.
            "table statistics": bool(summed_columns(self._task)),
            "shared metrics": self._policy.share_metrics and self._task.scheme != "local",
        }
        return [name for name, holds in applies.items() if holds]

    def _not_covered(self, ledger: Ledger, unit: Unit) -> list[str]:
        unknown = any(a.unit == "site" and not a.honest_members for a in ledger.accounts.values())
        return [
            "whether and when this site takes part",
            *(["the number of records"] if unit == "record" else []),
            *dict.fromkeys([*self._disclosed(), *ledger.disclosed]),
            *(["earlier tasks without [privacy]"] if ledger.unprotected else []),
            *(["any noise that an earlier home shared with others"] if unknown else []),
        ]


def site_deviation(task: Task) -> float:
    """The deviation of the noise that one site adds to each parameter."""
    assert task.privacy is not None
    multiplier = noise_multiplier(task.privacy, task.training.rounds, gaussian_cost)
    return multiplier * task.privacy.radius / math.sqrt(task.privacy.honest_members)


def task_bounds(task: Task, layout: ModelLayout) -> tuple[int, ...]:
    """The bounds that every member announces."""
    # Rounding to the tensor's type can double a change, but no more.
    bound = bound_of(2 * _largest_change(task))
    return tuple(bound if _is_released(spec) else MIN_BOUND for spec in layout.tensors)


def private_update(task: Task, head: Weights, local: Weights) -> Update:
    """Clipped, noised, and with nothing else taken from the data. Raises `NotFinite`.

    A member announces its weight and bounds before the update is paid for, so the task gives both.
    """
    assert task.privacy is not None
    idle = measure(head, local, 1).idle
    shrink, deviation, largest = 1.0, 0.0, _largest_change(task)
    if task.privacy.unit == "site":
        deviation = site_deviation(task)
        if task.privacy.honest_members > 1:
            _check_precision(head, deviation, largest)
        changes = (change(head, local, index, part) for index, part in _blocks(head.layout))
        with np.errstate(over="ignore"):
            norm = math.sqrt(sum(float(np.square(block).sum()) for block in changes))
        shrink = task.privacy.radius / max(norm, task.privacy.radius)
    released = head.canonical()  # so buffers keep the head's values
    for index, part in _blocks(head.layout):
        block = change(head, local, index, part) * shrink
        if deviation:
            add_noise(block, deviation)
        before, block = head.read(index, part), block.clip(-largest, largest)
        released.write(index, part, before + block)
        if limit := task.aggregation.max_update:
            # Rounding to the tensor's type may overshoot, but it never doubles a change.
            beyond = np.abs(change(head, released, index, part)) > (limit + largest) / 2
            released.write(index, part, before + np.where(beyond, block / 2, block))
    return replace(measure(head, released, 1), bounds=task_bounds(task, head.layout), idle=idle)


def _largest_change(task: Task) -> float:
    assert task.privacy is not None
    limit = task.aggregation.max_update and task.aggregation.max_update * BELOW_MAX_UPDATE
    if task.privacy.unit == "site":
        return min(task.privacy.radius + LARGEST_DRAW * site_deviation(task), limit or math.inf)
    return limit or DEFAULT_LARGEST_CHANGE


def _is_released(spec: TensorSpec) -> bool:
    return spec.parameter and spec.floating


def _blocks(layout: ModelLayout) -> Iterator[tuple[int, slice]]:
    for index, spec in enumerate(layout.tensors):
        for start in range(0, spec.size if _is_released(spec) else 0, BLOCK_VALUES):
            yield index, slice(start, start + BLOCK_VALUES)


def _check_precision(head: Weights, deviation: float, largest_change: float) -> None:
    """Shares of noise that are each rounded coarsely do not add up to the whole."""
    for index, part in _blocks(head.layout):
        spec, values = head.layout.tensors[index], head.read(index, part)
        if spec.item_bytes < 4:
            raise ConfigError(
                f"Shared noise would be lost in the 16-bit tensor '{printable(spec.name)}'; "
                "keep parameters in float32, or remove privacy.honest_members from the task."
            )
        largest = float(np.abs(values).max(where=np.isfinite(values), initial=0))
        gap = (largest + largest_change) * float(np.finfo(values.dtype).eps)
        if gap * MIN_GAPS_PER_DEVIATION > deviation:
            raise ConfigError(
                f"Shared noise of {deviation:.3g} would be lost in the rounding of tensor "
                f"'{printable(spec.name)}', which reaches {largest:.3g}; "
                "add more noise, or remove privacy.honest_members from the task."
            )
