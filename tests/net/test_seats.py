"""Seats that are claimed twice, or refused."""

import pytest

from tests.support.meshes import cancel, linked, talks, ticks
from tests.support.waiting import until


@pytest.mark.parametrize("doubled", ["a", "b"])
@pytest.mark.parametrize("same_key", [False, True])
async def test_two_processes_with_one_seat_do_not_take_turns(
    network, fast_ticks, monkeypatch, doubled, same_key
):
    monkeypatch.setattr("peerd.net.peer.GREET_FIRST_SECONDS", 0.1)
    monkeypatch.setattr("peerd.net.peer.GREET_CAP_SECONDS", 0.1)
    server = network.start_server()
    a, b = await network.pair()
    first, other = (a, b) if doubled == "a" else (b, a)
    second = network.node(first.identity if same_key else doubled)

    # With one key, the first may call again before the second's lane opens, so either can win.
    (loser,) = await until(lambda: [n for n in (first, second) if n.problem("peer_refuses")])
    winner = second if loser is first else first
    assert same_key or winner is first
    assert "same seat" in loser.problem("peer_refuses").message
    await linked(winner, other)
    history = other.history(first)
    await ticks(10)
    assert other.history(first) == history and len(history) <= 3
    assert server.logins["admitted"] == 3
    assert first.problem("seat_in_use") and second.problem("seat_in_use")
    if not same_key:
        assert {first.identity.credential, second.identity.credential} <= other.credentials_seen
        assert second.identity.credential in first.credentials_seen

    await cancel(winner.task)
    await linked(loser, other)
    await talks(loser, other)


async def test_a_refused_member_loses_its_link_and_is_told_why(network, fast_ticks):
    network.start_server()
    a, b = await network.pair()
    a.refused["b"] = "its seat was revoked\x1b[2J"
    problem = await until(lambda: b.problem("peer_refuses"))
    assert "its seat was revoked" in problem.message and "\x1b" not in problem.message
    assert a.history(b) == b.history(a) == ["up", "down"]
    assert a.mesh.links() == {}


async def test_a_refused_member_loses_the_link_of_its_probe_too(network, fast_ticks):
    network.start_server()
    a, probe = network.node("a"), network.node("b", probe=True)
    await until(lambda: probe.lane(a))
    a.refused["b"] = "its seat was revoked"
    await until(lambda: not probe.mesh.links() and probe.problem("peer_refuses"))
