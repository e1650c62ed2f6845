"""All but two members of an attempt, and the hub, pool what they saw and try to read an update.

They hold every block and seed that was sent to one of them, and the key of each pair that one of
them is in. The true updates serve only to tell whether a reading is right.
"""

import math
from collections import defaultdict
from itertools import combinations, product

import msgspec
import numpy as np

from peerd.aggregation.codecs import choose_codec
from peerd.aggregation.codecs.base import Occasion
from peerd.aggregation.codecs.wide import LIMBS
from peerd.aggregation.masks import Stream, seed_hash
from peerd.aggregation.ring import BLOCK_VALUES
from tests.support.simulator.reference import half_steps, is_packed, values
from tests.support.simulator.violation import require

MIN_ENTRIES = 6  # fewer could fit by chance
ROUNDING_UNITS = 6  # of the ring: one for rounding, and the error that 16 bits carry over


class Coalition:
    def __init__(self, referee):
        self._referee, self._bits = referee, referee.task.aggregation.bits
        self._keys = {}  # by the hash of a member's own seed
        self.attempt_of = {}  # member -> the attempt that it last pledged for
        self.words = defaultdict(list)  # (attempt, member) -> its blocks, if they are packed
        self.shares = defaultdict(dict)  # (attempt, sender) -> number -> (recipients, payload)

    def keep(self, seed, pairs, context):
        self._keys[seed_hash(seed)] = pairs, context

    def watch(self, member, blocks):
        """Packed words are compared as they are, since they hold no single value."""
        seen = self.words[self.attempt_of[member], member]
        return (seen.append(words.copy()) or words for words in blocks)

    def pool_everything(self):
        referee = self._referee
        for attempt, proposal in referee.proposals.items() if referee.task.secure else ():
            honest = [m for m in referee.inputs[attempt] if (attempt, m) in self.shares]
            couples = list(combinations([m for m in honest if m != referee.liar], 2))
            for couple in couples if attempt in referee.tainted else couples[-1:]:
                self._attack(proposal, couple)

    def opened_sum(self, proposal, couple):
        """The two members' weighted updates added up, in units of the ring; and which entries."""
        (first, seen), (second, also) = (self.share_as_seen(proposal, m, couple) for m in couple)
        total = first + second
        if self._bits == 8:  # four signed numbers to a word
            numbers = (total + np.uint32(0x80808080)).view(np.uint8).astype(np.int64) - 128
            return numbers, np.repeat(seen & also, 4)
        return total.view(f"<i{total.itemsize}"), seen & also

    def share_as_seen(self, proposal, member, couple):
        """A member's vector less every stream that the coalition knows; and which entries."""
        readings, seen = self._stripped(proposal, member, couple)
        return readings[True, True], seen

    def unit(self, proposal, member):
        """For each entry, how many units of the ring a change of 1 at this member comes to."""
        pledges = self._referee.pledges[proposal.id]
        declared = {m: msgspec.msgpack.decode(pledge.declared)[:2] for m, pledge in pledges.items()}
        share = declared[member][0] / sum(weight for weight, _ in declared.values())
        bounds = map(max, zip(*(each for _, each in declared.values()), strict=True))
        scales = [math.ldexp(share, self._bits - 2 - bound) for bound in bounds]
        if self._bits == 8:
            weighted = sum(weight * np.ldexp(1.0, each) for weight, each in declared.values())
            scales = declared[member][0] * (127 - len(declared)) / weighted
        return np.repeat(scales, [spec.size for spec in self._referee.tensors])

    def _attack(self, proposal, couple):
        referee = self._referee
        views = [self._stripped(proposal, member, couple) for member in couple]
        if proposal.base is None:
            for readings, seen in views:
                self._check_statistics(proposal, couple[0], readings, seen)
            return
        packed = is_packed(referee.task, proposal.round)
        truths = [(self._words if packed else self._truth)(proposal, member) for member in couple]
        for (readings, seen), (truth, slack) in zip(views, truths, strict=True):
            read = any(_fits(words, truth, slack, seen) for words in readings.values())
            require(not read, "private: a coalition read an update")
            referee.counts["updates that a coalition failed to read"] += 1
        (first, seen), (second, also) = views
        (truth, slack), seen = np.add(*truths), seen & also
        for known in (False, True):
            early = _fits(first[False, known] + second[False, known], truth, slack, seen)
            require(not early, "opened once: a coalition read a sum without the seeds")
        # This one they are meant to read, which shows that their way of reading is right.
        if _fits(total := first[True, True] + second[True, True], truth, slack, seen):
            referee.counts["sums that a coalition read"] += 1
            referee.counts["packed sums that a coalition read"] += packed
            coarse = seen & (slack > 2**16)
            bare = _fits(total, truth, np.ones(len(truth)), coarse, least=3)
            require(not bare, "private: a sum is a whole number of steps, which weights can split")

    def _words(self, proposal, member):
        words = np.zeros(self._packed_size(proposal), "<u4")
        known = np.concatenate(self.words[proposal.id, member])
        words[: len(known)] = known
        return words.view("<i4").astype(np.float64), np.zeros(len(words))

    def _packed_size(self, proposal):
        referee, occasion = self._referee, Occasion(proposal.round, len(proposal.roster))
        return choose_codec(referee.task, referee.weights[proposal.base.digest], occasion).ring.size

    def _truth(self, proposal, member):
        referee, unit = self._referee, self.unit(proposal, member)
        local = referee.inputs[proposal.id][member].local
        change = values(local) - values(referee.weights[proposal.base.digest])
        return change * unit, half_steps(local) * (change != 0) * unit + ROUNDING_UNITS

    def _stripped(self, proposal, member, couple):
        """What was seen of a member's vector, by whether own and known streams are taken off."""
        referee, attempt = self._referee, proposal.id
        layout = referee.layout
        dtype = np.dtype(f"<u{self._bits // 8}" if proposal.base else "<u4")
        first_words = 1 if proposal.first else -(-layout.weight_bytes // 4)
        size = layout.size if proposal.base else first_words + LIMBS * layout.statistics
        if is_packed(referee.task, proposal.round):
            dtype, size = np.dtype("<u4"), self._packed_size(proposal)
        block = min(BLOCK_VALUES, -(-size // len(proposal.roster)))
        words, seen = np.zeros(size, dtype), np.zeros(size, bool)
        for number, (recipients, payload) in self.shares[attempt, member].items():
            if not set(recipients) <= set(couple):
                part = slice(number * block, (number + 1) * block)
                words[part], seen[part] = np.frombuffer(payload, dtype), True

        pairs, context = self._keys[referee.pledges[attempt][member].seed_hash]
        others = [other for other in proposal.roster if other != member]
        keys = dict(zip(others, [*pairs.subtracted, *pairs.added], strict=False))
        held = {key for other, key in keys.items() if other not in couple}

        def stream(secret):
            return np.frombuffer(Stream(secret, context).read(words.nbytes), dtype)

        own, known = np.zeros_like(words), np.zeros_like(words)
        if seed := referee.seeds[attempt].get(member):
            own += stream(seed)
        for other, key in keys.items():
            if key in held:
                known += stream(key) if member < other else -stream(key)
        choices = product((False, True), repeat=2)
        return {(a, b): words - own * a - known * b for a, b in choices}, seen

    def _check_statistics(self, proposal, member, readings, seen):
        """Bare limbs have 16 bits, and their words 32."""
        seen[: len(seen) - LIMBS * self._referee.layout.statistics] = False
        bare = seen.sum() >= MIN_ENTRIES and any(w[seen].max() < 2**16 for w in readings.values())
        require(not bare, "private: a coalition took the masks off a site's statistics")


def _fits(words, truth, slack, seen, least=MIN_ENTRIES):
    half = 2.0 ** (8 * words.itemsize - 1)
    off = np.abs((words.view(f"<i{words.itemsize}") - truth + half) % (2 * half) - half)
    return np.count_nonzero(seen) >= least and bool((off <= slack)[seen].all())
