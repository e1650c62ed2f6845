"""The key that two members share."""

import os

import pytest

from peerd.aggregation.pairs import Party, Secrets, derive


def test_both_ends_hold_one_key_and_a_damaged_ciphertext_shows_in_the_proofs():
    low, high = Secrets("a", os.urandom), Secrets("b", os.urandom)
    key, ciphertext = high.encapsulate(b"attempt", low.party)
    assert low.decapsulate(b"attempt", high.party.pledged(), ciphertext) == key
    assert len({key.secret, key.low_proof, key.high_proof}) == 3
    other = low.decapsulate(
        b"attempt", high.party.pledged(), bytes([ciphertext[0] ^ 1]) + ciphertext[1:]
    )
    assert other.secret != key.secret and other.high_proof != key.high_proof


def test_the_key_depends_on_both_secrets_both_ids_all_keys_and_the_ciphertext():
    def key(parts):
        curve, lattice, attempt, *ends, ciphertext = parts
        return derive(
            curve, lattice, attempt, Party(*ends[:3]), Party(*ends[3:]), ciphertext
        ).secret

    parts = [bytes([number]) * 32 for number in range(10)]
    changed = [key([*parts[:place], b"x" * 32, *parts[place + 1 :]]) for place in range(10)]
    assert len({key(parts), *changed}) == 11


@pytest.mark.parametrize("bad", [{"exchange_key": bytes(32)}, {"kem_key": b"\xff" * 1184}])
def test_a_key_whose_secret_would_be_known_is_refused(bad):
    with pytest.raises(ValueError):
        Secrets("b", os.urandom).encapsulate(b"", Secrets("a", os.urandom).party._replace(**bad))
