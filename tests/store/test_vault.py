"""Checkpoints on a real disk."""

import numpy as np
import pytest

from peerd.errors import ConfigError
from peerd.membership.charter import FileRef
from peerd.protocol.head import Certificate, Head, Outcome
from peerd.store.checkpoints import LOCAL, SCORE, checkpoint_of, committed_checkpoints
from peerd.store.home import Home
from peerd.store.records import read_record
from peerd.store.vault import Baggage, DiskVault
from tests.aggregation.summing import state_of
from tests.simulator.scenario import CHARTER


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


@pytest.fixture
def vault(home):
    return DiskVault(home, CHARTER, 2, lambda cost: None)


def round_of(number):
    state = state_of({"w": np.full(1000, float(number))})
    head = Head(1, number, *state.digests())
    outcome = Outcome(CHARTER.digest, head, FileRef(head.digest, len(state.data)), ("0" * 32,))
    return Certificate(outcome, {}), state


def restored_round(vault):
    return vault.restore(lambda certificate: True)[0].head.round


def test_a_stored_round_counts_only_once_it_is_committed(vault):
    vault.commit(*round_of(1))
    certificate, state = round_of(2)
    vault.store(certificate.head, state, None)
    assert restored_round(vault) == 1
    vault.commit(certificate, state)
    assert restored_round(vault) == 2


@pytest.mark.parametrize("file", ["model.safetensors", "head.json"])
@pytest.mark.parametrize("keep_bytes", [0, 20, -5])
def test_a_damaged_round_yields_to_the_one_before(home, vault, file, keep_bytes):
    vault.commit(*round_of(1))
    vault.commit(*round_of(2))
    path = committed_checkpoints(home)[0].folder / file
    path.write_bytes(path.read_bytes()[:keep_bytes])
    assert (restored_round(vault), vault.damaged) == (1, ["round 2"])


def test_pruning_keeps_the_best_and_the_last(home, vault):
    for number, loss in enumerate([0.9, 0.2, 0.5, 0.6, 0.7, 0.8], 1):
        certificate, state = round_of(number)
        vault.commit(certificate, state)
        (checkpoint_of(home, certificate.head).folder / SCORE).write_text(str(loss))
    assert [checkpoint.round for checkpoint in committed_checkpoints(home)] == [6, 2]


def test_a_lower_limit_frees_space_without_a_commit(home, vault):
    for number in range(1, 6):
        DiskVault(home, CHARTER, 9, lambda cost: None).commit(*round_of(number))
    assert restored_round(vault) == 5
    assert [checkpoint.round for checkpoint in committed_checkpoints(home)] == [5, 4]


def test_a_certificate_that_was_changed_is_written_again(home, vault):
    vault.commit(*round_of(1))
    (committed_checkpoints(home)[0].folder / "head.json").write_text("junk")
    vault.scrub(*round_of(1))
    assert committed_checkpoints(home)[0].open()[0] == round_of(1)[0]


def test_the_optimizer_state_outlives_rounds_that_the_site_sat_out(home, vault):
    (local := home.path / "handed-in").write_bytes(b"moments")
    certificate, state = round_of(1)
    vault.store(certificate.head, state, Baggage(local, []))
    for number in range(1, 6):
        vault.commit(*round_of(number))
    assert (committed_checkpoints(home)[0].folder / LOCAL).read_bytes() == b"moments"


def test_a_download_resumes_at_its_last_whole_chunk(home, vault):
    certificate, state = round_of(1)
    file, data = certificate.outcome.file, state.data.tobytes()
    assert vault.resume(file, 1000) == 0
    vault.append(file.digest, data[:3500])
    again = DiskVault(home, CHARTER, 2, lambda cost: None)
    assert again.load(certificate.head) is None and again.resume(file, 1000) == 3
    again.append(file.digest, data[3000:])
    assert again.load(certificate.head).data.tobytes() == data


def test_a_damaged_download_starts_again(vault):
    certificate, state = round_of(1)
    file = certificate.outcome.file
    vault.resume(file, 1000)
    vault.append(file.digest, state.data.tobytes()[:-1] + b"!")
    assert vault.load(certificate.head) is None and vault.resume(file, 1000) == 0


def test_a_newer_format_is_named_rather_than_taken_for_damage(home):
    home.spent.write_text('{"format": 2, "content": {}}')
    with pytest.raises(ConfigError, match="upgrade peerd at this site"):
        read_record(home.spent, dict)
