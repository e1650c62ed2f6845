"""No data value, key or seed is ever logged, even at the most talkative level."""

import base64
import json
import subprocess
import sys

import pytest

from peerd.local.swarm import LocalSwarm
from peerd.protocol.sum.messages import Seeds
from peerd.store import statements
from tests.support import standin
from tests.support.nodes import HONEST
from tests.support.privacy_tasks import TABLE, task_text


def spellings(secret):
    """The start of each way in which a log might show these bytes."""
    encoded = (base64.b64encode(secret).decode(), base64.urlsafe_b64encode(secret).decode())
    return [text[:16] for text in (secret.hex(), repr(secret)[2:], *encoded)]


async def test_no_key_or_seed_is_logged(swarm_of, capfd):
    async with swarm_of(standin.task_text(2), HONEST) as nodes:
        await nodes.start_linked(*HONEST)
        await nodes.train(*HONEST)
        await nodes.reach(2)
    homes = nodes.homes.values()
    secrets = [statements.read_key(key).secret for home in homes for key in home.path.glob("*.key")]
    secrets += [s for name in HONEST for m in nodes.sent(name, Seeds) for s in m.seeds.values()]
    records = [nodes.swarm.folder / "signaling.log"]
    records += [path for home in homes for path in (home.audit, home.round_log)]
    logged = "".join([*capfd.readouterr(), *(path.read_text() for path in records)])
    assert "round committed" in logged and len(set(secrets)) >= 4 + 9
    assert not [text for secret in secrets for text in spellings(secret) if text in logged]


def test_a_private_run_is_audited_and_logs_no_data_value(tmp_path):
    pytest.importorskip("opacus")
    table = tmp_path / "patients.csv"
    rows = "age,y\n" + "".join(f"7310{row:02}.25,{row % 2}\n" for row in range(60))
    table.write_text(rows + "Confidential,1\n")
    task = task_text(
        'unit = "record"\nradius = 1.0\nepsilon = 2.0',
        model=TABLE + '[model]\nkind = "mlp"',
        training="rounds = 3\nbatch_size = 8",
        top='scheme = "local"',
    )
    with LocalSwarm(tmp_path / "swarm", task, {"site": table}) as swarm:
        home = swarm.home("site")

        def peerd(*words):
            command = [sys.executable, "-m", "peerd", *words, "--home", home.path]
            return subprocess.check_output(command, text=True)

        swarm.environment["PEERD_LOG"] = "debug"
        swarm.start()
        swarm.wait(lambda: "stopped for good" in swarm.log("site"))
        assert "Confidential" in swarm.status("site")["warnings"][0]["message"]
        table.write_text(rows)
        peerd("reload")
        privacy = swarm.wait_finished()["site"]["privacy"]
    assert 1.5 < privacy["epsilon"] < privacy["budget"] == 2
    logged = swarm.log("site") + home.audit.read_text() + home.round_log.read_text()
    assert "Confidential" not in logged
    assert not [row for row in range(60) if f"7310{row:02}.2" in logged]
    entries = [json.loads(line) for line in peerd("audit", "show", "--json").splitlines()]
    assert [entry["kind"] for entry in entries] == ["task"] + ["round"] * 4
    assert entries[-1]["hash"] in peerd("audit", "verify")
