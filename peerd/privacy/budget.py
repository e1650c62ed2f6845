"""What may leave this site under differential privacy, and what it costs."""

import secrets
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from peerd.aggregation.update import Update, measure
from peerd.api import warning_kinds as kinds
from peerd.api.reports import Metrics, PrivacyReport, Problem
from peerd.config.home import Home
from peerd.config.policy import summed_columns
from peerd.config.settings import Policy
from peerd.errors import PeerdError
from peerd.privacy.account import account_of, account_of_text
from peerd.privacy.accounting import ORDERS, Cost, epsilon, gaussian_cost, noise_multiplier
from peerd.privacy.ledger import Ledger, LedgerFiles, Unit
from peerd.privacy.private_update import private_update
from peerd.store import statements
from peerd.task.schema import Task
from peerd.weights.values import Weights

SHARED_METRICS = ("loss", "accuracy", "validation_loss", "validation_accuracy")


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
