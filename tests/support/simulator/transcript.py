"""What happened in a simulated world, in lines that a person can follow."""

from peerd.protocol.effects import Send, SendBulk
from peerd.protocol.events import AttemptFailed, Committed, Opened
from peerd.protocol.messages import Abort, Proposal, Status, Vote, Votes

SHOWN_LINES = 150


def step_of(effect):
    if isinstance(effect, SendBulk):
        return effect.header.kind.name
    return "Votes" if isinstance(effect.message, Vote) else type(effect.message).__name__


class Transcript:
    """Entries are put into words only when it is printed."""

    def __init__(self):
        self._entries = []

    def note(self, time, node, what, nodes=None):
        self._entries.append((time, node.name if node else "", what, nodes))

    def __str__(self):
        lines, states = [], {}
        for time, name, what, nodes in self._entries:
            words = _words(what, nodes)
            if words and isinstance(getattr(what, "message", None), Status):
                words, states[name] = words != states.get(name) and words, words
            if words:
                lines.append(f"{time:8.3f} s  {name:>3}  {words}")
        hidden = [f"({len(lines) - SHOWN_LINES} earlier lines)"] * (len(lines) > SHOWN_LINES)
        return "\n".join(hidden + lines[-SHOWN_LINES:])


def _words(what, nodes):
    def names(members):
        return " ".join(nodes[member].name for member in members)

    match what:
        case Send(_, Status(activity=activity, head=head)):
            return f"is {activity}" + (f" at {_head(head)}" if head else "")
        case Send(to, Proposal() as proposal):
            about = f"attempt {proposal.id.hex()[:4]}, round {proposal.round}"
            return f"-> {names(to)}: {step_of(what)} of {about}, roster {names(proposal.roster)}"
        case Send(to, Votes(certificate)):
            return (
                f"-> {names(to)}: Votes of {names(certificate.votes)} for {_head(certificate.head)}"
            )
        case Send(to, Abort(attempt, reason)):
            return f"-> {names(to)}: Abort of attempt {attempt.hex()[:4]}: {reason}"
        case Send(to, message) if getattr(message, "attempt", None):
            return f"-> {names(to)}: {step_of(what)} of attempt {message.attempt.hex()[:4]}"
        case SendBulk(to, header):
            return f"-> {names(to)}: {step_of(what)} {header.number} of {header.subject.hex()[:4]}"
        case Opened(number):
            return f"opens round {number}"
        case Committed(certificate):
            return f"commits {_head(certificate.head)}"
        case AttemptFailed(number, reason):
            return f"gives up an attempt at round {number}: {reason}"
        case str():
            return what
    return None


def _head(head):
    return f"task {head.task} round {head.round} ({head.digest.hex()[:4]})"
