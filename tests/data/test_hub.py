"""What the worker makes of each fault of the hub: it tries again, or stops and says why."""

import time

import pytest

from peerd.data.hub import published_file
from peerd.errors import PeerdError
from peerd.training.failures import explain
from tests.support.mock_hub import point_client, serving

WEIGHTS = "model.safetensors"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's own retries
    with serving() as hub:
        point_client(monkeypatch, hub.url, tmp_path / "cache")
        yield hub


def failure(source="some/model"):
    with pytest.raises(PeerdError) as caught:
        published_file(source, WEIGHTS)
    return explain(caught.value)


@pytest.mark.parametrize("status", [403, 429, 500, 502, 503])
def test_a_busy_hub_or_a_proxy_is_tried_again(hub, status):
    hub.files[WEIGHTS], hub.refusal = b"weights", (status, None)
    failed = failure()
    assert not failed.permanent
    assert f"HTTP {status}" in failed.message and "check the name" not in failed.message
    hub.refusal = None
    assert published_file("some/model", WEIGHTS).read_bytes() == b"weights"


def test_a_cut_download_is_tried_again(hub):
    hub.files[WEIGHTS], hub.cut = b"weights", True
    assert not failure().permanent
    hub.cut = False
    assert published_file("some/model", WEIGHTS).read_bytes() == b"weights"


def test_a_hub_that_is_down_is_tried_again(hub):
    hub.shutdown()
    hub.server_close()
    failed = failure()
    assert not failed.permanent and "Connect" in failed.message


def test_a_cache_that_cannot_be_written_is_named(hub, tmp_path):
    hub.files[WEIGHTS] = b"weights"
    (tmp_path / "cache").touch()
    failed = failure()
    assert not failed.permanent and "hub cache (Not a directory)" in failed.message


@pytest.mark.parametrize(
    ("refusal", "files", "cause"),
    [
        ((401, "GatedRepo"), [], "is gated"),
        ((403, "GatedRepo"), [], "is gated"),
        ((401, "RepoNotFound"), [], "no public model"),
        ((404, "RevisionNotFound"), [], "no such revision"),
        (None, [f"{WEIGHTS}.index.json"], "is sharded"),
        (None, ["pytorch_model.bin"], "only as a pickle"),
        (None, [], f"has no {WEIGHTS}"),
    ],
)
def test_a_lasting_fault_stops_the_worker_with_its_cause(hub, refusal, files, cause):
    hub.refusal, hub.files = refusal, dict.fromkeys(files, b"{}")
    failed = failure()
    assert failed.permanent and cause in failed.message


def test_a_malformed_name_is_refused_without_asking(hub):
    failed = failure("a/b/c")
    assert failed.permanent and "check the name" in failed.message and not hub.requests


def test_a_sharded_folder_is_named_as_such(tmp_path):
    (tmp_path / f"{WEIGHTS}.index.json").touch()
    assert "is sharded" in failure(str(tmp_path)).message


def test_a_file_is_fetched_once_and_without_the_sites_token(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_of_this_site")
    failure("some/other")
    hub.files[WEIGHTS] = b"weights"
    path = published_file("some/model", WEIGHTS)
    assert hub.requests and not any("Authorization" in headers for headers in hub.requests)
    hub.requests.clear()
    assert published_file("some/model", WEIGHTS) == path and not hub.requests
