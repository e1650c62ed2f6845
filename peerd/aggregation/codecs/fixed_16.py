"""Updates as 16-bit fixed point: unbiased rounding, with each round's error added to the next.

That is error feedback, as in Seide and others (2014), "1-bit stochastic gradient descent".
"""

import numpy as np

from peerd.aggregation.codecs.base import Encoding, Terms
from peerd.aggregation.codecs.fixed_32 import FixedPoint32
from peerd.aggregation.update import Update
from peerd.weights.values import Floats

MAX_CARRY_STEPS = 4  # with 128 members, this much over a dithered 2^14 is far from wrapping


class FixedPoint16(FixedPoint32):
    bits = 16

    def encode(self, values: Update, terms: Terms) -> Encoding:
        random = np.random.default_rng(int.from_bytes(terms.entropy, "little"))
        unsent = np.zeros(self.ring.size, np.float32)  # in units of the weighted update

        def rounding(exact: Floats, scale: float, place: slice) -> Floats:
            owed = 0.0 if terms.unsent is None else terms.unsent[place].astype(np.float64) * scale
            # The scale may have grown since. What does not fit now stays owed.
            paid = np.clip(owed, -MAX_CARRY_STEPS, MAX_CARRY_STEPS)
            rounded: Floats = np.floor(exact + paid + random.random(len(exact)))
            unsent[place] = (exact + owed - rounded) / scale
            return rounded

        return Encoding(self.rounded(values, terms, rounding), unsent)
