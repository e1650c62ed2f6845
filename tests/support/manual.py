"""The shell blocks of the manual, and a table for them to train on."""

import re

import numpy as np

from tests.support.machines import CHECKOUT


def shell_blocks(page):
    """Each heading's `sh` blocks. A test pops those it runs, and checks that none is left."""
    blocks = {}
    for section in re.split(r"(?m)^#+ (?=.*\n\n)", (CHECKOUT / page).read_text()):
        if found := re.findall(r"(?ms)^```sh\n(.*?)^```", section):
            blocks[section.partition("\n")[0]] = found
    return blocks


def patients(seed):
    """A CSV file's text, where the diagnosis follows from two columns."""
    rows = np.random.default_rng(seed).normal([55, 130], [12, 15], (150, 2))
    lines = [f"{a:.1f},{p:.1f},{'ill' if a + p > 185 else 'well'}" for a, p in rows]
    return "\n".join(["age,pressure,diagnosis", *lines, ""])
