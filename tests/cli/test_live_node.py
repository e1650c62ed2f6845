"""The dashboard and the node commands against a live swarm, one of whose names is markup."""

import contextlib
import http.client
import json
import re
import threading
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from safetensors.numpy import load_file, save

from peerd.api import trainer_messages
from peerd.api.reports import Event
from peerd.cli.dashboard.server import serve_in_background
from peerd.config.home import Home
from peerd.local.swarm import LocalSwarm
from peerd.store import statements
from peerd.store.round_log import append_round
from tests.support.browser import chromium
from tests.support.commands import peerd
from tests.support.reports import MARKUP, external_task, sample_round
from tests.support.standin import Standin, task_text

pytestmark = pytest.mark.usefixtures("no_node_of_this_machine")


class Scoring(Standin):
    """Also reports a batch and a score with each round, as the built-in worker does."""

    def __init__(self, home, go_on):
        super().__init__(home, size=4, train=self.step)
        self.go_on = go_on

    def step(self, weights, order):
        scores = {"validation_loss": 1 / (1 + order.round), "validation_accuracy": 0.75}
        score = trainer_messages.Evaluated(
            round=order.round,
            model_digest=order.model_digest,
            metrics=scores,
            confusion=[[41, 9], [16, 34]],
        )
        batch = Event(kind="batch", round=order.round + 1, progress=0.5, metrics={"loss": 0.625})
        self.client.send(score)
        self.client.send(trainer_messages.Logged(batch))
        self.go_on.wait(90)
        return {name: tensor + 1 for name, tensor in weights.items()}


@pytest.fixture
def swarm(tmp_path):
    base = save({"w": np.zeros(4, np.float32), "frozen": np.arange(3, dtype=np.float16)})
    sites = dict.fromkeys(["north", MARKUP, "west"])
    with LocalSwarm(tmp_path, external_task(4), sites, files={"weights": base}) as swarm:
        yield swarm


def test_the_page_follows_a_run(swarm):
    with contextlib.ExitStack() as stack:
        browser = stack.enter_context(chromium())
        from playwright.sync_api import expect

        swarm.start("north", MARKUP)
        url = stack.enter_context(serve_in_background(swarm.home("north")))
        page = browser.new_page(viewport={"width": 1280, "height": 900}, color_scheme="light")
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(url)
        expect(page.locator("#warnings")).to_contain_text("Start the script that calls")
        expect(page.locator("#members tr", has_text=MARKUP)).to_contain_text(
            re.compile("webrtc|tls")
        )

        swarm.start("west")
        go_on = threading.Event()
        for name in ("north", "west"):
            stack.enter_context(Scoring(swarm.home(name), go_on))
        expect(page.locator("#warnings")).to_contain_text(f"Waiting for {MARKUP}")
        stack.enter_context(Scoring(swarm.home(MARKUP), go_on))
        stack.callback(go_on.set)
        expect(page.locator("#loss .legend")).to_contain_text("Batches 0.625")
        go_on.set()
        expect(page.locator("#state")).to_have_text("finished")
        expect(page.locator("#summary")).to_contain_text("4 of 4")
        expect(page.locator("#summary")).to_contain_text("75%")
        expect(page.locator("#warnings")).to_be_hidden()
        expect(page.locator("#loss .legend")).to_contain_text("held out 0.25")
        assert len(page.locator("#loss polyline").get_attribute("points").split()) == 3
        expect(page.locator("#time .probe")).to_have_count(4)
        expect(page.locator("#confusion .count")).to_have_text(["41", "9", "16", "34"])
        assert page.locator("img").count() == 0 and page.title() == "4/4 probe · peerd"

        background = "getComputedStyle(document.body).backgroundColor"
        light = page.evaluate(background)
        page.screenshot(path="light.png", full_page=True)
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate(background) != light
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.screenshot(path="dark-narrow.png", full_page=True)
        assert errors == [] and all(request.startswith(url) for request in requests)

        swarm.stop("north")
        expect(page.locator("#outage")).to_contain_text("No daemon runs")
        swarm.start("north")
        expect(page.locator("#state")).to_have_text("finished")


def test_the_page_fetches_only_the_newest_rounds_of_a_long_run(tmp_path):
    go_on = threading.Event()

    def train(weights, order):
        if order.round == 45:
            go_on.wait(90)
        return {"w": weights["w"] + 1}

    with contextlib.ExitStack() as stack:
        page = stack.enter_context(chromium()).new_page()
        from playwright.sync_api import expect

        task = task_text(rounds=47, scheme="local")
        swarm = stack.enter_context(LocalSwarm(tmp_path, task, {"a": None}))
        swarm.start()
        stack.enter_context(Standin(swarm.home("a"), train=train))
        stack.callback(go_on.set)
        swarm.wait(lambda: (swarm.status("a") or {}).get("round") == 45)
        for number in (1, 2):
            append_round(swarm.home("a"), sample_round(number, 1 / number))
        urls = []
        page.on("request", lambda request: urls.append(urlsplit(request.url)))
        page.goto(stack.enter_context(serve_in_background(swarm.home("a"))))
        expect(page.locator("#summary")).to_contain_text("45 of 47")
        go_on.set()
        expect(page.locator("#summary")).to_contain_text("47 of 47")
        expect(page.locator("#summary")).to_contain_text("1 in round 1")
        expect(page.locator("#time .probe")).to_have_count(40)
    first, overview, *later = [url.query for url in urls if url.path.endswith("/rounds")]
    assert overview == "to=5&points=520" and {first} == set(later) == {"last=40"}


def test_the_dashboard_wants_its_token_and_a_loopback_name(tmp_path):
    with serve_in_background(Home(tmp_path)) as url:
        address = urlsplit(url)

        def code(path, host=address.netloc, method="GET"):
            with contextlib.closing(http.client.HTTPConnection(address.netloc)) as server:
                server.request(method, path, headers={"Host": host})
                return server.getresponse().status

        assert address.hostname == "127.0.0.1"
        assert code(address.path) == code(address.path, host="localhost:1") == 200
        for host in ("", "example.org", "localhost.example.org", "127.0.0.1.example.org:80"):
            assert code(address.path, host) == 403
        for path in ("/", "/v1/status", "/app.js", f"{address.path[:-2]}/", "/%C3%A9/"):
            assert code(path) == 403
        assert code(f"{address.path}../server.py") == code(f"{address.path}v1/pause") == 404
        assert code(f"{address.path}v1/pause", method="POST") == 501
        assert code(f"{address.path}v1/status") == 503


def test_commands_steer_a_running_node(swarm, monkeypatch):
    home = swarm.home("north")
    monkeypatch.setenv("PEERD_HOME", str(home.path))
    swarm.start()
    assert "no_trainer" in peerd("status", "--check", code=3).stdout
    with contextlib.ExitStack() as stack:
        for name in swarm.names:
            stack.enter_context(Standin(swarm.home(name), size=4))
        swarm.wait_finished()
    assert MARKUP in peerd("status", "--check").stdout
    assert json.loads(peerd("status", "--json").stdout)["round"] == 4
    assert [m["connected"] for m in json.loads(peerd("members", "--json").stdout)] == [
        True,
        None,
        True,
    ]

    good = home.config.read_text()
    home.config.write_text("keep_rounds = 0\n" + good)
    assert "keep_rounds" in peerd("reload", code=78).stderr
    home.config.write_text(good)
    peerd("reload")

    Path("next.toml").write_text(external_task(9))
    peerd("task", "publish", "next.toml", "--from-round", 2)
    west = swarm.home("west")
    swarm.wait(lambda: statements.load_signed_task(west).version == 2)
    fetched = statements.attached_files(west, statements.load_signed_task(west))["weights"]
    swarm.wait(fetched.exists)
    assert {name: t.tolist() for name, t in load_file(fetched).items()} == {
        "w": pytest.approx([2] * 4),
        "frozen": [0, 1, 2],
    }

    peerd("pause")
    assert swarm.status("north")["state"] == "paused"
    peerd("resume")
    assert swarm.status("north")["state"] != "paused"
    peerd("revoke", MARKUP)
    swarm.wait(lambda: [peer["name"] for peer in swarm.status("west")["peers"]] == ["north"])
