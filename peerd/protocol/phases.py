"""The phases of a round at one node, and every way between them.

What comes when the table has no entry for it is late or repeated, and is ignored: a proposal
during an attempt, say, or a fetched head while another is being written.
"""

from enum import Enum, auto


class Phase(Enum):
    TRAINING = auto()  # the node has nothing to add to a sum
    READY = auto()  # it has, or it is the hub
    SUMMING = auto()  # in an attempt; nothing of its update can be read yet
    OPENING = auto()  # its update is spent, and it waits for seeds and signatures
    COMMITTING = auto()  # it writes a head that enough members have signed


class Trigger(Enum):
    CONTRIBUTED = auto()
    WITHDRAWN = auto()
    ENTERED = auto()
    AGREED = auto()
    PROVEN = auto()  # by its own opening, even one that it had stopped waiting for, or by a fetch
    STORED = auto()
    FAILED = auto()


TRANSITIONS: dict[Phase, dict[Trigger, Phase]] = {
    Phase.TRAINING: {Trigger.CONTRIBUTED: Phase.READY, Trigger.PROVEN: Phase.COMMITTING},
    Phase.READY: {
        Trigger.WITHDRAWN: Phase.TRAINING,
        Trigger.ENTERED: Phase.SUMMING,
        Trigger.PROVEN: Phase.COMMITTING,
    },
    # A failed attempt is retried with the same update, and a failed opening never is.
    Phase.SUMMING: {Trigger.AGREED: Phase.OPENING, Trigger.FAILED: Phase.READY},
    Phase.OPENING: {Trigger.PROVEN: Phase.COMMITTING, Trigger.FAILED: Phase.TRAINING},
    Phase.COMMITTING: {Trigger.STORED: Phase.TRAINING, Trigger.FAILED: Phase.TRAINING},
}
