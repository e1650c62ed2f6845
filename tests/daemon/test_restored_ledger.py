"""A node that stopped for a damaged ledger goes on by itself once the file is restored."""

from peerd.config.settings import Policy
from peerd.local.swarm import LocalSwarm
from peerd.privacy.budget import PrivacyBudget
from peerd.privacy.ledger import read_ledger
from tests.support.standin import Standin, task_text

PRIVACY = '[privacy]\nunit = "site"\nradius = 1.0\nnoise_multiplier = 1.0\n'


def test_a_restored_ledger_is_taken_up_without_a_reload(tmp_path):
    with LocalSwarm(tmp_path, task_text(scheme="local") + PRIVACY, {"a": None}) as swarm:
        home = swarm.home("a")
        PrivacyBudget(swarm.task, Policy(), home.ledger).charge([])
        whole = home.ledger.read_bytes()
        home.ledger.write_bytes(whole[:-9])

        def codes():
            return [w["code"] for w in swarm.wait(lambda: swarm.status("a"))["warnings"]]

        swarm.start()
        with Standin(home):
            swarm.wait(lambda: "privacy_ledger" in codes())
            assert swarm.status("a")["round"] == 0
            home.ledger.write_bytes(whole)
            assert swarm.wait_finished(60)["a"]["round"] == 3
        assert "privacy_ledger" not in codes()
    assert [account.updates for account in read_ledger(home.ledger).accounts.values()] == [4]
