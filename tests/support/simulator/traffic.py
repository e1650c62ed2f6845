"""What a world's nodes send to each other, in bytes."""

from collections import Counter

from peerd.protocol import messages
from peerd.protocol.effects import SendBulk
from tests.support.simulator.transcript import step_of


def count_traffic(world, by=lambda sender, effect: step_of(effect)):
    """Returns a counter that fills as the world runs: by default, by the kind of message."""
    sent, send = Counter(), world.send

    def counting(sender, effect):
        data = effect.payload if isinstance(effect, SendBulk) else messages.encode(effect.message)
        sent[by(sender, effect)] += len(data) * len(effect.to)
        send(sender, effect)

    world.send = counting
    return sent
