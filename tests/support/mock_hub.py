"""A Hugging Face hub on loopback, which serves files or fails as it is told to."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "1" * 40


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # by name, the same in every repository
        self.refusal = None  # a status and the hub's error code
        self.cut = False
        self.absent = "EntryNotFound"  # the code for a missing file; a mirror may give none
        self.requests = []  # the headers of each


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.headers)
        body = hub.files.get(self.path.rpartition("/")[2])
        status, code = hub.refusal or ((404, hub.absent) if body is None else (200, None))
        body = body if status == 200 else b""
        self.send_response(status)
        if code:
            self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        self.wfile.write(b"" if self.server.cut else body)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def point_client(monkeypatch, url, cache):
    """The hub's client reads its environment when it is imported, which has happened by now."""
    from huggingface_hub import constants, file_download

    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    for module in (constants, file_download):  # older releases keep a copy in the second
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    assert file_download.hf_hub_url("some/model", "file").startswith(url)
