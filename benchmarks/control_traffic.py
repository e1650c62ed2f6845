"""The bytes of one round's messages, by roster size, on the real round machine in the simulator.

python -m benchmarks.control_traffic 8 16 32 64 128

They are counted as encoded, before a link packs them. If they grow as the square of the roster,
`bytes_per_pair` stays level.
"""

import json
import sys
from collections import Counter

from tests.support.simulator.stories import reached, swarm
from tests.support.simulator.traffic import count_traffic

ROUNDS = 2


def measure(members: int) -> dict[str, object]:
    world = swarm([f"site {index}" for index in range(members)], rounds=ROUNDS, min_peers=members)
    sent: Counter[str] = count_traffic(world)
    for number in (ROUNDS - 1, ROUNDS):
        sent.clear()
        if not world.run(lambda n=number: all(reached(node, n)() for node in world.nodes)):
            sys.exit(f"{members} members did not finish round {number}.")
    pairs = members * (members - 1)
    return {
        "members": members,
        "bytes": sent.total(),
        "bytes_per_pair": sent.total() // pairs,
        "by_kind": {kind: count // pairs for kind, count in sent.most_common()},
    }


if __name__ == "__main__":
    for size in map(int, sys.argv[1:]):
        print(json.dumps(measure(size)), flush=True)
