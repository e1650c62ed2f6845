"""Every warning that a node can give, declared once, as in Tailscale's `health` package.

Code that finds a fault calls its kind with the facts, whatever else is wrong. `visible` then leaves
out the symptoms of a root cause. A kind is declared after all that hide it, so none hides itself.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from peerd.api.reports import Problem, Severity


@dataclass(frozen=True)
class WarningKind:
    code: str
    severity: Severity
    message: str  # like the remedy, a template for `str.format`
    remedy: str
    hidden_by: tuple["WarningKind", ...]
    hidden_for_member_by: tuple["WarningKind", ...]  # only if both are about the same member

    def __call__(self, remedy: str | None = None, **facts: object) -> Problem:
        """`remedy` is given where the cause calls for another than the table's."""
        remedy = self.remedy.format(**facts) if remedy is None else remedy
        return Problem(self.code, self.message.format(**facts), remedy, self.severity)


KINDS: dict[str, WarningKind] = {}


def visible(found: Iterable[Problem], *, one_member: bool = False) -> list[Problem]:
    """Those that no visible warning hides, in their order."""
    problems = list(found)
    codes = {problem.code for problem in problems}
    for kind in KINDS.values():
        causes = kind.hidden_by + (kind.hidden_for_member_by if one_member else ())
        if any(cause.code in codes for cause in causes):
            codes.discard(kind.code)
    return [problem for problem in problems if problem.code in codes]


def _kind(
    code: str,
    severity: Severity,
    message: str,
    remedy: str,
    hidden_by: tuple[WarningKind, ...] = (),
    hidden_for_member_by: tuple[WarningKind, ...] = (),
) -> WarningKind:
    causes = (REVOKED, *hidden_by)  # nothing else matters to a site without a seat
    KINDS[code] = WarningKind(code, severity, message, remedy, causes, hidden_for_member_by)
    return KINDS[code]


_UNTIL_RESTART = " This warning goes with the next restart."
_OR_ACCEPT = "; if all is as it should be, delete {path}."

REVOKED = KINDS["revoked"] = WarningKind(
    "revoked",
    "error",
    "The swarm's owner has revoked this site's seat.",
    "Ask the owner for a new invitation, and join with it in a new home.",
    hidden_by=(),
    hidden_for_member_by=(),
)

# What stops this site.
DISK_FULL = _kind(
    "disk_full",
    "error",
    "The disk that holds {path} is full. No committed round is lost.",
    "Free some space or lower keep_rounds; the node goes on by itself.",
)
PRIVACY_BUDGET = _kind(
    "privacy_budget",
    "error",
    "{whose} privacy budget is used up: another round would bring {what} to {epsilon:.3g},"
    " above {limit:g}.",
    "To release more, raise policy.max_epsilon in config.toml and run `peerd reload`.",
    hidden_by=(DISK_FULL,),
)
PRIVACY_LEDGER = _kind("privacy_ledger", "error", "{cause}.", "{advice}", hidden_by=(DISK_FULL,))
ROUND_STEP_FAILED = _kind(
    "round_step_failed",
    "error",
    "A step of the round failed at this site: {cause}.",
    "Check the machine's memory and the disk under {path}; the node tries again.",
    hidden_by=(DISK_FULL, PRIVACY_BUDGET, PRIVACY_LEDGER),
)
_MACHINE = (DISK_FULL, ROUND_STEP_FAILED)
TASK_HELD = _kind("task_held", "error", "{cause}", "{advice}", hidden_by=_MACHINE)
_HELD = (PRIVACY_BUDGET, PRIVACY_LEDGER, TASK_HELD)
WORKER_FAILED = _kind(
    "worker_failed",
    "error",
    "{cause}",
    "The worker restarts by itself; if this repeats, fix the cause.",
    hidden_by=(*_MACHINE, *_HELD),
)
WORKER_SILENT = _kind(
    "worker_silent",
    "error",
    "The trainer has been silent for {seconds} s, so others do not wait.",
    "Check whether it is stopped or swapping. A built-in worker is replaced by itself.",
    hidden_by=(*_MACHINE, *_HELD, WORKER_FAILED),
)
NO_TRAINER = _kind(
    "no_trainer",
    "error",
    "The task's model is external, and no training script is attached.",
    "Start the script that calls `peerd.attach`.",
    hidden_by=(*_MACHINE, *_HELD, WORKER_FAILED, WORKER_SILENT),
)
_TRAINER = (WORKER_FAILED, WORKER_SILENT, NO_TRAINER)
_SITE = (*_MACHINE, *_HELD, *_TRAINER)

# What stops the swarm's rounds.
MODEL_MISMATCH = _kind(
    "model_mismatch", "error", "{cause}", "Build the same model at every site.", hidden_by=_SITE
)
FILE_MISSING = _kind(
    "file_missing",
    "error",
    "The task comes with a file (a tokenizer or weights) that no connected site holds.",
    "Start the owner's daemon until one other site has fetched it.",
    hidden_by=_SITE,
)
HUB_MISSING = _kind(
    "hub_missing",
    "error",
    "The hub, {hub}, {cause}, and rounds go through it.",
    "Start the hub's daemon; rounds resume by themselves.",
    hidden_by=(*_SITE, FILE_MISSING),
)
BELOW_MIN_PEERS = _kind(
    "below_min_peers",
    "error",
    "{able} of the {needed} sites that a round needs can take part.{waiting}",
    "Start the other sites, or invite more; rounds begin by themselves.",
    hidden_by=(*_SITE, FILE_MISSING, HUB_MISSING),
)
REQUIRED_UNKNOWN = _kind(
    "required_unknown",
    "error",
    "The task's aggregation.required names {causes}. No round can go ahead.",
    "Have the owner invite a site under that name, or correct the task and publish it.",
)
REQUIRED_MISSING = _kind(
    "required_missing",
    "error",
    "No round goes ahead without {names}, which the task requires.",
    "Have that site join and start; or the owner publishes the task without requiring it.",
    hidden_by=(*_SITE, FILE_MISSING, HUB_MISSING),
)
_ABSENCE = (FILE_MISSING, HUB_MISSING, BELOW_MIN_PEERS, REQUIRED_UNKNOWN, REQUIRED_MISSING)
STATISTICS_PINNED = _kind(
    "statistics_pinned",
    "error",
    "The table statistics can be summed again only with {names}.",
    "Bring that site back, or have the owner run `peerd task publish` to start anew.",
    hidden_by=(*_SITE, *_ABSENCE),
)
FIT_PINNED = _kind(
    "fit_pinned",
    "error",
    "The fit waits for {names}, since all its steps are summed over the same sites.",
    "Bring that site back, or have the owner run `peerd task publish` to start anew.",
    hidden_by=(*_SITE, *_ABSENCE),
)
OUTSIDE_FIT = _kind(
    "outside_fit",
    "warning",
    "The fit began without this site, which gets the model but adds no rows to it.",
    "Have the owner publish the task again, with this site in aggregation.required.",
)
LEFT_OUT = _kind(
    "left_out",
    "error",
    "This site is left out of rounds {reason}.",
    "Run `peerd doctor`; the site is taken back by itself.",
    hidden_by=(*_SITE, *_ABSENCE, STATISTICS_PINNED),
)
MEAN_REFUSED = _kind(
    "mean_refused",
    "error",
    "In round {round}, {reason}. The last good model stays.",
    "One of these sites is faulty or dishonest; pause them in turn, or revoke it.",
    # It stays beside a budget that is used up, since it may be what used it up.
    hidden_by=(*_MACHINE, *_TRAINER, *_ABSENCE, STATISTICS_PINNED, LEFT_OUT),
)
ATTEMPTS_FAILING = _kind(
    "attempts_failing",
    "error",
    "{count} attempts in a row failed: {reason}.",
    "Run `peerd doctor` here and at the site named; the node keeps trying.",
    hidden_by=(*_SITE, *_ABSENCE, STATISTICS_PINNED, LEFT_OUT, MEAN_REFUSED),
)

# Pooled figures.
FIGURES_HELD = _kind(
    "figures_held",
    "warning",
    "The pooled figures cannot be summed: {cause}. Rounds go on without their scores.",
    "Mend that, or have the owner run `peerd task publish` to start anew with other sites.",
    hidden_by=(*_SITE, *_ABSENCE),
)
FIGURES_LEFT_OUT = _kind(
    "figures_left_out",
    "warning",
    "This task's pooled figures do not cover this site, since their roster was fixed without it.",
    "Have the owner name it in aggregation.required and run `peerd task publish`.",
)
DATA_DEPARTS = _kind(
    "data_departs",
    "warning",
    "This site's data departs from the other sites'. {departures}",
    "Check those columns' units and codes. Only this site sees this warning.",
)

# The task, and who took part in it.
NEVER_CONTRIBUTED = _kind(
    "never_contributed",
    "warning",
    "This site took part in no round, so the final model was not trained on its data.",
    "Fix the cause, which the log has; then have the owner run `peerd task publish`.",
)
SITE_NEVER_CONTRIBUTED = _kind(
    "site_never_contributed",
    "warning",
    "{names} took part in none of the rounds that this site saw ({seen} of {rounds}).",
    "Run `peerd status` there. The owner can then publish the task again, or revoke it.",
)
TASK_UNREADABLE = _kind(
    "task_unreadable",
    "error",
    "The owner's newest task cannot be read: {cause}",
    "Upgrade peerd at this site.",
)
TASK_CONFLICT = _kind(
    "task_conflict",
    "error",
    "The owner signed two different tasks as version {version}.",
    "Have the owner run `peerd task publish` again.",
)
TASK_DISPLACED = _kind(
    "task_displaced",
    "warning",
    "'{name}' was published here as version {version}, but members hold a version {theirs}"
    " that this home did not know of.",
    "Run `peerd task publish` again" + _OR_ACCEPT,
)
QUEUE_STUCK = _kind(
    "queue_stuck",
    "warning",
    "The next queued task cannot be published: {cause}",
    "Mend that, or take the task out with `peerd task queue --drop 1`.",
)
SEAT_UNEXPECTED = _kind(
    "seat_unexpected",
    "warning",
    "'{name}' was {act} here, but has another seat that this home did not know of.",
    "Run `peerd revoke {member}`" + _OR_ACCEPT,
)
SEAT_CLAIMED_TWICE = _kind(
    "seat_claimed_twice",
    "warning",
    "The seat '{name}' was claimed by {first} and by {second}. It counts once.",
    "The invitation may have leaked; have the owner revoke the seat and invite again.",
)

# What may expose this site's update.
DOMINANT_WEIGHT = _kind(
    "dominant_weight",
    "warning",
    "This site has {share:.0%} of the weight, so the mean is nearly its update.",
    'Ask the owner for a task with aggregation.weights = "equal".',
)
MEMBER_IDLE = _kind(
    "member_idle",
    "warning",
    "In round {round}, {names} contributed no change, which left too few updates in the sum"
    " to hide this site's.",
    "Have that site set policy.refuse_idle, or raise min_peers." + _UNTIL_RESTART,
)
UPDATE_UNCHANGED = _kind(
    "update_unchanged",
    "warning",
    "This site's update for round {round} changed no parameter, so it {outcome}.",
    "Train before each call of `average`; policy.refuse_idle keeps such an update out."
    + _UNTIL_RESTART,
)
UPDATE_REPEATED = _kind(
    "update_repeated",
    "warning",
    "This site's update for round {round} equals one that was opened before,"
    " so it was not contributed.",
    "Seed the script's shuffle and dropout with `swarm.seed`, which changes for each try.",
)

# This site's files and machine.
HOME_RESTORED = _kind(
    "home_restored",
    "warning",
    "This site took part in round {round}, and its home has no record of that,"
    " so it seems to come from an older backup.",
    "If the task has [privacy], bring back the newest ledger.json." + _UNTIL_RESTART,
)
SPENT_RECORD_LOST = _kind(
    "spent_record_lost",
    "error",
    "{path} was damaged, so this site cannot tell with whom its table statistics were summed,"
    " and does not sum them again.",
    "It joins once the others have committed round 0."
    " If they need it, have the owner run `peerd task publish`.",
)
CHECKPOINT_DAMAGED = _kind(
    "checkpoint_damaged",
    "warning",
    "The checkpoint of {round} was damaged, and is being or has been replaced."
    " What was left of it is in {path}.",
    "Check the disk." + _UNTIL_RESTART,
)
CHECKPOINT_UNVERIFIED = _kind(
    "checkpoint_unverified",
    "warning",
    "The signatures of round {round} do not match this site's task and member list,"
    " so it is kept in {path} and not used.",
    "Let the node fetch it from the others, or restore members/ and restart.",
)
CHECKPOINT_UNREADABLE = _kind(
    "checkpoint_unreadable",
    "warning",
    "{cause}",
    "Rounds go on from memory, but the node cannot start again until it is mended.",
)
DATA_CHANGED = _kind(
    "data_changed",
    "warning",
    "{path} changed in the middle of the task, and the worker has read it again after a restart.",
    "Run `peerd reload` to accept it, or put the old data back first.",
)
METRICS_UNAVAILABLE = _kind(
    "metrics_unavailable",
    "warning",
    "{cause}.",
    "The node keeps trying. If the address is wrong, change it and run `peerd reload`.",
)
OPTIMIZER_RESET = _kind(
    "optimizer_reset",
    "info",
    "This site went on with a fresh optimizer and data order, because of {cause}.",
    "The shared model is whole. Check the disk if this happens again.",
)
RING_WIDENED = _kind(
    "ring_widened",
    "info",
    "With {sites} sites, updates travel at {bits} bits, since 8 have too few steps for their sum.",
    "Nothing is lost. If the links cannot carry that, have the owner lower aggregation.rank.",
)
GPU_UNUSED = _kind("gpu_unused", "info", "The model runs on the CPU, because {cause}.", "{advice}")

# The network.
SIGNALING_UNREACHABLE = _kind(
    "signaling_unreachable",
    "warning",
    "{cause}",
    "Check that peerd-signaling runs there and that the firewall lets this node out.",
)
SIGNALING_REFUSED = _kind(
    "signaling_refused", "warning", "The signaling server refused this node: {cause}", "{advice}"
)
SEAT_IN_USE = _kind(
    "seat_in_use",
    "warning",
    "Another process is connected to the signaling server with this node's seat.",
    "Stop the other one. If it is not yours, ask the owner to revoke the seat.",
)
VERSION_MISMATCH = _kind("version_mismatch", "error", "{cause}", "{advice}")
PEER_DROPPED = _kind(
    "peer_dropped",
    "warning",
    "The link to {name} was dropped: {cause}.",
    "It is tried again by itself. If this repeats, ask {name} to check its installation.",
    hidden_for_member_by=(VERSION_MISMATCH,),
)
PEER_REFUSES = _kind(
    "peer_refuses",
    "warning",
    "{name} refuses a link with this node: {cause}.",
    "Ask {name} or the swarm's owner.",
    hidden_for_member_by=(VERSION_MISMATCH, PEER_DROPPED),
)
PEER_UNREACHABLE = _kind(
    "peer_unreachable",
    "warning",
    "{cause}",
    "Run `peerd doctor` at both sites.",
    hidden_for_member_by=(VERSION_MISMATCH, PEER_DROPPED, PEER_REFUSES),
)
DIRECT_PORT_UNAVAILABLE = _kind(
    "direct_port_unavailable",
    "warning",
    "The direct lane cannot listen on {addresses}.",
    "Free the port, or change `network.bind`, `direct_port` or `port_range`"
    " in config.toml and restart.",
)
RELAY_QUOTA_SPENT = _kind(
    "relay_quota_spent",
    "warning",
    "This swarm has used up today's quota on the relay.",
    "Ask the server's operator to raise --relay-gb-per-day, or open another lane.",
)
MESSAGE_TOO_LARGE = _kind(
    "message_too_large",
    "warning",
    "A message of {size} bytes was not sent: a link takes {limit}.",
    "If rounds do not go on, report this as a bug, with the log.",
)
DIRECT_LANE_STALLS = _kind(
    "direct_lane_stalls",
    "info",
    "The direct lane to {names} is not used: {cause}. A slower lane is.",
    "{advice}",
)
WEBRTC_UNTUNED = _kind(
    "webrtc_untuned",
    "info",
    "The WebRTC lane runs slower: it is not tuned for aiortc {aiortc} with aioice {aioice}.",
    "Install aiortc {tuned_aiortc}x and aioice {tuned_aioice}x beside peerd, and restart.",
)
