"""A task and a status for tests that need no training."""

import msgspec

from peerd.api.reports import PeerReport, PrivacyReport, Problem, RoundReport, StatusReport

MARKUP = '<img src=x onerror="document.title=1">[red]'


def external_task(rounds=3, aggregation=""):
    return (
        'name = "probe"\n[model]\nkind = "external"\n'
        f"[training]\nrounds = {rounds}\n[aggregation]\n{aggregation}\n"
    )


def sample_status(**changes):
    status = StatusReport(
        version="0.1.0",
        name="north",
        fingerprint="AAAA-BBBB-CCCC-DDDD-EEEE-FFFF",
        swarm="0123",
        task="heart",
        task_version=1,
        scheme="decentralized",
        aggregation="secure",
        state="waiting_for_peers",
        round=3,
        rounds=10,
        model_digest="ab" * 32,
        min_peers=3,
        peers=[
            PeerReport(
                name="south\x1b[2J\n",
                id="1" * 32,
                fingerprint="1111-2222-3333-4444-5555-6666",
                connected=True,
                lane="webrtc",
                round_trip_seconds=0.025,
                state="training",
                round=3,
                awaited="still training",
            ),
            PeerReport(name=MARKUP, id="2" * 32, fingerprint="7777-8888", connected=False),
        ],
        warnings=[Problem("too_few", f"{MARKUP} is away.\x07", f"Start {MARKUP}.")],
        seconds_left=4000,
        metrics={"validation_loss": 0.25, "validation_accuracy": 0.875},
        classes=["healthy", MARKUP],
        confusion=[[40, 2], [3, 17]],
        privacy=PrivacyReport(unit="record", epsilon=1.5, delta=1e-5, budget=3.0),
        bytes_sent=1_500_000,
    )
    return msgspec.structs.replace(status, **changes)


def sample_round(number, loss):
    return RoundReport(
        task_version=1,
        round=number,
        participants=["north", "south"],
        model_digest="ab" * 32,
        time=1000.0 + number,
        seconds=3.0,
        phases={"training": 2.0, "waiting": 1.0},
        metrics={"validation_loss": loss},
    )
