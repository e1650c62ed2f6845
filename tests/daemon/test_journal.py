"""What a round's report says of this site's own part in it."""

from types import SimpleNamespace

from peerd.config.home import Home
from peerd.daemon.journal import Events, Journal
from peerd.protocol.head import Head
from peerd.store.round_log import read_rounds


def test_idle_time_adds_up_over_a_rounds_attempts_and_starts_anew_with_the_next(tmp_path):
    home, mesh = Home(tmp_path), SimpleNamespace(bytes_sent=0, bytes_received=0)
    journal = Journal(home, 1, Events(), mesh, lambda: {"north"})
    for number, waits in enumerate([[None], [2.0, None, 0.5], [0.25], []], 1):
        for seconds in waits:
            journal.trained({}, seconds)
        head = Head(1, number, bytes(32), bytes([number]) * 32)
        journal.committed(head, ["north"], took_part=bool(waits), evaluating=False)
    assert [report.idle_seconds for report in read_rounds(home, 1)] == [None, 2.5, 0.25, None]
