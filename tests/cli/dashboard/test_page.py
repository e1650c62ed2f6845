"""The page in Chromium, against live daemons. The tests share one browser and one trained study."""

import json
import re
import signal
import statistics
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace

from peerd.api.client import Client
from peerd.api.reports import RoundReport
from peerd.cli.dashboard.server import serve_in_background
from peerd.cli.report.gather import gather
from peerd.local.swarm import LocalSwarm
from peerd.store import admin, checkpoints, queue
from peerd.store.round_log import append_round
from tests.support.browser import chromium, expect, serious_findings
from tests.support.commands import peerd
from tests.support.dashboards import (
    CLASSES,
    ENDLESS_TASK,
    OVERFITTING_TASK,
    Scoring,
    noisy_rows,
    skip_to,
    write_history,
)
from tests.support.reports import MARKUP, sample_round
from tests.support.standin import Standin, task_text

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
DIRECT = "[network]\nwebrtc = false\n"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def study(browser, tmp_path_factory):
    """Three sites that have overfitted and finished. Only north still runs."""
    folder = tmp_path_factory.mktemp("study")
    names = ["north", MARKUP, "west"]
    sites = {name: noisy_rows(folder / f"{seed}.csv", seed) for seed, name in enumerate(names)}
    with LocalSwarm(folder, OVERFITTING_TASK, sites, DIRECT) as swarm:
        swarm.start()
        swarm.wait_finished()
        for name in names[1:]:
            swarm.stop(name)
        yield swarm


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def visit(browser, stack):
    """Opens a home's page, which must raise no error and ask no other server for anything."""
    errors, requests, urls = [], [], []

    def visit(home, **options):
        urls.append(stack.enter_context(serve_in_background(home)))
        context = stack.enter_context(browser.new_context(**{"viewport": DESKTOP} | options))
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: requests.append(request.url))
        page = context.new_page()
        page.goto(urls[-1])
        expect(page.locator("main")).to_be_visible()
        return page

    yield visit
    assert errors == []
    assert {urlsplit(url).netloc for url in requests} == {urlsplit(url).netloc for url in urls}


@pytest.fixture
def attach(make_swarm, stack):
    def attach(swarm, limit, names=None, **options):
        homes = {name: swarm.home(name) for name in names or swarm.names}
        return {n: stack.enter_context(Scoring(h, limit, **options)) for n, h in homes.items()}

    return attach


def allow(trainers, limit):
    for trainer in trainers.values():
        trainer.limit = limit


def says(page, card, *texts):
    for text in texts:
        expect(page.locator(f"#{card}")).to_contain_text(text)


def test_an_overfitted_run_shows_its_best_round_and_commands_that_use_it(
    study, visit, tmp_path, monkeypatch
):
    home = study.home("north")
    report = gather(home)[1]
    best, last = report["best_scores"], report["scores"]
    assert best["loss"] < 0.9 * last["loss"]
    page = visit(home)
    says(page, "learning", f"Worse since round {best['round']}", "72 held-out samples of 3 sites")
    says(page, "learning", re.compile(rf"Round 8: .*loss {last['loss']:.3g}Best, round"))
    says(page, "learning", re.compile(rf"Best, round {best['round']}: .*loss {best['loss']:.3g}"))
    expect(page.locator("#loss .best-label")).to_have_text(f"best: round {best['round']}")
    says(page, "scores", f"All sites{best['round']} (best)", f"{best['auroc']:.3g}")
    says(page, "next", f"Use round {best['round']}, the best", f"--home {home.path}")

    monkeypatch.chdir(tmp_path)
    export = page.locator("#next .command").first.inner_text().split()
    assert export[:2] == ["peerd", "export"]
    assert f"round {best['round']}" in peerd(*export[1:], "--home", home.path).output.lower()


def test_the_cohort_hides_what_the_report_hides_and_names_stay_text(study, visit):
    home = study.home("north")
    page = visit(home)
    says(page, "cohort", "180 samples at 3 sites", "is a count below 5", MARKUP)
    rare = page.locator("#cohort tr", has_text="rare").inner_text()
    assert not re.search(r"\d", rare)
    served = Client(home).get("/v1/study")["cohort"]
    assert served == json.loads(json.dumps(gather(home)[1]["cohort"]))
    says(page, "members", MARKUP)
    assert page.locator("img").count() == 0 and page.title() == "8/8 overfits · peerd"


def test_keys_and_taps_read_each_round_and_the_matrix_is_a_table(study, visit):
    home = study.home("north")
    losses = {each["round"]: each["loss"] for each in gather(home)[1]["history"]}
    page = visit(home, viewport=PHONE, has_touch=True)
    chart = page.get_by_role("slider", name="Loss by round")
    page.keyboard.press("Tab")
    expect(chart).to_be_focused()
    for key, number in (("ArrowLeft", 7), ("ArrowLeft", 6), ("Home", 0), ("End", 8)):
        page.keyboard.press(key)
        spoken = re.compile(f"Round {number}; All sites, held out {losses[number]:.3g};")
        expect(chart).to_have_attribute("aria-valuetext", spoken)
    with page.expect_response("**/v1/status"), page.expect_request("**/v1/status"):
        pass
    expect(chart).to_be_focused()

    box = chart.locator("text:not(.level)", has_text=re.compile("^[45]$")).first
    number = int(box.text_content())
    box.tap()
    says(page, "loss .legend", f"Round {number} All sites, held out {losses[number]:.3g}")

    matrix = page.locator("#confusion").get_by_role("table")
    counts = study.status("north")["confusion"]
    expect(matrix.get_by_role("cell")).to_have_text([str(n) for row in counts for n in row])
    says(page, "confusion", "this site's held-out samples, as of round 8")


def test_long_class_names_are_whole_and_the_checker_finds_nothing(study, visit):
    page = visit(study.home("north"))
    matrix = page.locator("#confusion")
    for viewport, scheme in ((DESKTOP, "light"), (DESKTOP, "dark"), (PHONE, "light")):
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=scheme)
        expect(matrix.get_by_role("rowheader")).to_have_text(CLASSES)
        expect(matrix.get_by_role("columnheader")).to_have_text(["True class", *CLASSES])
        assert matrix.locator(".scrolls").evaluate("box => box.scrollWidth <= box.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).color"))[0])
        assert (red > 128) == (scheme == "dark")
        assert serious_findings(page) == [], (viewport, scheme)


def test_a_wrong_address_gets_a_page_that_says_what_to_run(study, visit):
    page = visit(study.home("north"))
    url = page.url
    for address in (url.removesuffix("/"), url.rsplit("/", 2)[0] + "/"):
        assert page.goto(address).status == 403
        expect(page.get_by_role("heading")).to_contain_text("does not open the dashboard")
        expect(page.locator("main")).to_contain_text("Run peerd dashboard again")


def test_seven_tabs_stay_live_and_a_silent_node_gets_a_notice(make_swarm, attach, visit):
    swarm = make_swarm("a", scheme="local", rounds=9)
    swarm.start()
    trainers = attach(swarm, 1)
    page = visit(swarm.home("a"))
    tabs = [page, *(page.context.new_page() for _ in range(6))]
    for tab in tabs[1:]:
        tab.goto(page.url)
    allow(trainers, 2)
    for tab in tabs:
        says(tab, "progress", "Round 2 of 9")
    for tab in tabs[1:]:
        tab.close()

    page.route("**/v1/status", lambda route: None)  # a dashboard that never answers
    says(page, "outage", "The dashboard gave no answer")
    page.unroute("**/v1/status")
    swarm.process("a").send_signal(signal.SIGSTOP)
    says(page, "outage", "The daemon on")
    swarm.process("a").send_signal(signal.SIGCONT)
    swarm.stop("a")
    says(page, "outage", "No daemon runs")
    expect(page.locator("#outage code")).to_contain_text("peerd run")
    expect(page.locator("#state")).to_have_text("offline")
    expect(page.locator("#members .state")).to_have_text("offline")
    assert page.locator(".state.good").count() == 0
    assert page.locator("main").evaluate("main => getComputedStyle(main).opacity") == "1"
    assert serious_findings(page) == []
    swarm.start()
    expect(page.locator("#outage")).to_be_hidden()


def test_a_new_task_empties_the_charts_and_the_old_one_is_listed(make_swarm, attach, visit):
    swarm = make_swarm("a", scheme="local", rounds=9)
    home = swarm.home("a")
    swarm.start()
    (trainer,) = attach(swarm, 3, accuracy=1.0).values()
    page = visit(home)
    says(page, "loss .legend", "held out 0.25 in round 3", "batches 0.625 in round 4")
    expect(page.locator("#score .level").last).to_have_text("100%")

    trainer.stop()
    admin.publish(home, task_text(2, scheme="local").replace("standin", "second"), "next.toml")
    queue.enqueue(home, task_text(2, scheme="local").replace("standin", "third"), "third.toml", {})
    Client(home).post("/v1/reload")
    says(page, "title", "second")
    says(page, "loss", "Training has not begun.")
    says(page, "learning", "No score yet")
    assert page.locator(".chart").count() == 0
    says(page, "tasks", "1. standinreplaced after 3 roundsloss 0.25round 3, held out at this site")
    says(page, "tasks", "2. secondcurrent", "thirdqueued")

    attach(swarm, 1, accuracy=None)  # as a regression has no accuracy and no matrix
    says(page, "loss .legend", "held out 0.5 in round 1")
    expect(page.locator("#score")).to_be_hidden()
    expect(page.locator("#confusion")).to_be_hidden()


def test_an_old_score_says_so_and_missed_rounds_leave_a_gap(make_swarm, attach, visit):
    swarm = make_swarm(config=DIRECT, kind="mean", min_peers=2, rounds=32)
    swarm.start()
    swarm.wait(lambda: all(swarm.peer(name, "a").get("connected") for name in "bc"))
    trainers = attach(swarm, 0)
    page = visit(swarm.home("a"))

    def score_one_by_one(*numbers):
        for number in numbers:
            allow(trainers, number)
            swarm.wait(lambda n=number: swarm.field("a", "best_round") == n)

    score_one_by_one(1, 2, 3)
    says(page, "learning", "Yes, the loss is falling", "Round 3, the best: accuracy 75%")

    trainers.pop("a").stop()
    swarm.stop("a")
    allow(trainers, 23)
    swarm.wait_round("b", 23)
    swarm.start("a")
    swarm.wait_round("a", 23)
    trainers |= attach(swarm, 23, "a")
    score_one_by_one(23, 24, 25)
    says(page, "members", "the counts restart with the daemon")
    says(page, "learning", "Round 25")
    curves = page.locator("#loss .curve.accent")
    expect(curves).to_have_count(2)
    before, after = (
        [float(point.split(",")[0]) for point in curve.get_attribute("points").split()]
        for curve in curves.all()
    )
    assert (after[0] - before[-1]) / (after[-1] - after[0]) == pytest.approx(20 / 2, rel=0.01)

    Client(swarm.home("a")).post("/v1/pause")
    trainers.pop("a").stop()
    says(page, "next", "Resume this site", "peerd resume")
    allow(trainers, 32)
    says(page, "progress", "Round 32 of 32")
    says(page, "learning", "No current score", "As of round 25: accuracy 75%", "on to round 32")
    says(page, "next", "Use the model", "Round 25 is the best on this site's samples only")


def test_a_site_that_lost_its_data_shows_its_last_score_as_old(visit, tmp_path, stack):
    sites = {name: noisy_rows(tmp_path / f"{name}.csv", seed) for seed, name in enumerate("abc")}
    swarm = stack.enter_context(LocalSwarm(tmp_path, ENDLESS_TASK, sites, DIRECT))

    def scored():
        return [each["round"] for each in swarm.rounds("a") if "validation_loss" in each["metrics"]]

    swarm.start()
    swarm.wait(scored)
    sites["a"].unlink()
    Client(swarm.home("a")).post("/v1/reload")
    swarm.wait(lambda: (swarm.status("a") or {}).get("state") == "error")
    swarm.wait(lambda: swarm.rounds("a")[-1]["round"] >= scored()[-1] + 5)
    for name in "bc":
        swarm.stop(name)
    page = visit(swarm.home("a"))
    says(page, "learning", "No current score", f"As of round {scored()[-1]}: accuracy")
    says(page, "warnings", "a.csv")


@pytest.mark.long
def test_a_healthy_wait_is_calm_and_a_stall_says_how_long_and_for_whom(make_swarm, attach, visit):
    swarm = make_swarm(["a", "b", MARKUP], config=DIRECT, rounds=1000)
    swarm.start()
    fast, slow = attach(swarm, 1000, "ab"), attach(swarm, 0, [MARKUP])
    page = visit(swarm.home("a"))
    says(page, "members", "awaited: is training")
    assert swarm.field("a", "state") == "waiting_for_peers"
    expect(page.locator("#state .good")).to_have_text("running")
    assert page.locator(".state.wait, .verdict.wait").count() == 0

    swarm.wait(lambda: swarm.field("a", "seconds_since_round") > 4)
    allow(fast | slow, 1)
    says(page, "pace", f"Waiting for {MARKUP}", re.compile(r"idle for \d+% of round 1\."))
    says(page, "progress", "in this round so far")  # that one long round gives no estimate
    allow(fast | slow, 7)
    says(page, "progress", "Round 7 of")
    usual = statistics.median_low(each["seconds"] for each in swarm.rounds("a"))
    status = swarm.status("a")
    assert status["seconds_left"] == (None if status["stalled"] else pytest.approx(993 * usual))

    allow(fast, 8)
    says(page, "progress", re.compile(r"No round for \d+ s"))
    expect(page.locator("#state")).to_have_text("stalled")
    assert "left" not in page.locator("#progress").inner_text()
    assert "no round for" in peerd("status", "--home", swarm.home("a").path).stdout

    Client(swarm.home(MARKUP)).post("/v1/pause")
    says(page, "next", f"{MARKUP} is paused. Run peerd resume there.")
    says(page, "health", "Held up", f"Paused: {MARKUP}")
    expect(page.locator("#warnings code")).to_have_text("peerd resume")
    assert not re.search("`|Start the other sites", page.locator("main").inner_text())
    assert page.locator("img").count() == 0
    page.emulate_media(color_scheme="dark")
    assert serious_findings(page) == []


def test_an_exchange_shows_its_rate_and_the_budget_what_it_cost(visit, tmp_path, stack):
    task = task_text(1) + "[privacy]\nunit = 'site'\nradius = 1.0\nnoise_multiplier = 1.0\n"
    config = DIRECT + "upload_mb_per_second = 1\n"
    swarm = stack.enter_context(LocalSwarm(tmp_path / "s", task, dict.fromkeys("abc"), config))
    swarm.start()
    page = visit(swarm.home("a"))
    for name in swarm.names:
        stack.enter_context(Standin(swarm.home(name), 1_000_000))
    moment = page.wait_for_function(
        """() => /exchange is at \\d\\d?%, .*B\\/s out/.test(document.body.innerText)
            && {done: document.querySelector("#progress progress").value}""",
        polling=100,
        timeout=90_000,
    )
    assert moment.json_value()["done"] < 1
    swarm.wait_finished()
    says(page, "members", re.compile(r"tls.*\d [kM]B/s"))
    spent = swarm.status("a")["privacy"]["epsilon"]
    says(page, "privacy", "spent by this site, as of round 1", f"ε {spent:.3g} per site")
    swarm.home("a").ledger.write_text("damaged")
    says(page, "privacy", "The task adds noise, but this site's budget cannot be read")


def test_overlap_counts_only_the_trainers_waits_and_an_evaluator_is_no_trainer(
    visit, tmp_path, stack
):
    sites, task = dict.fromkeys("abce"), task_text(4, overlap=True)
    swarm = stack.enter_context(LocalSwarm(tmp_path, task, sites, DIRECT, evaluators="e"))
    swarm.start()
    for name in "abc":
        stack.enter_context(Standin(swarm.home(name)))
    swarm.wait(lambda: all((swarm.status(name) or {}).get("round") == 4 for name in sites))
    first, *later = swarm.rounds("a")
    assert first["idle_seconds"] is None and all(each["idle_seconds"] > 0 for each in later)
    # As if the exchange had been long and mostly hidden, and the site had paused in the last round.
    for each, exchanging, idle in zip(later, (18, 18, 1), (0, 0, 3600), strict=True):
        times = {"phases": {"training": 1, "exchanging": exchanging}, "idle_seconds": idle}
        append_round(swarm.home("a"), RoundReport(**each | times))
    swarm.stop("a")
    swarm.start("a")
    says(visit(swarm.home("a")), "pace", "Only the training", "idle for 5% of rounds 2 to 4")

    swarm.stop("c")
    page = visit(swarm.home("e"))
    says(page, "health", "2 of 3 training sites online")
    says(page, "pace", "This node only scores the model")


def test_a_late_steep_rise_and_a_lost_loss_are_not_called_learning(make_swarm, attach, visit):
    swarm = make_swarm("a", scheme="local", rounds=2000)
    home = swarm.home("a")
    swarm.start()
    trainer = attach(swarm, 1, loss=lambda number: 2.3)["a"]
    swarm.wait(lambda: swarm.field("a", "best_round") == 1)
    trainer.stop()
    swarm.stop("a")
    write_history(home, range(2, 1001), lambda n: 2.0 if n > 990 else 2.3 - 2 * n / 990)
    best = checkpoints.checkpoint_of(home, skip_to(home, 990))
    (best.folder / checkpoints.SCORE).write_text("0.3")
    skip_to(home, 1000)
    swarm.start()
    page = visit(home)
    says(page, "learning", "Worse since round 990")

    attach(swarm, 1001, loss=lambda number: float("nan"))
    says(page, "learning", "No loss in the newest round", "Round 1,001")


def test_pooled_scores_that_end_early_neither_hide_a_rise_nor_choose_the_model(study, visit):
    def without_the_last_scores(route):
        answer = route.fetch().json()
        if isinstance(answer, list):
            answer = [each for each in answer if each["round"] < last - 1]
        else:
            answer["study"]["scored_round"] = last - 2
        route.fulfill(json=answer)

    last = study.status("north")["round"]
    page = visit(study.home("north"))
    page.route(re.compile("v1/(status|scores)"), without_the_last_scores)
    page.reload()
    says(page, "learning", "Worse here since round", "On this site's")
    says(page, "next", "Use the model", f"only up to round {last - 2}, where the pooled scores end")
    page.unroute_all(behavior="ignoreErrors")


def test_a_long_run_keeps_its_best_round_and_fetches_only_new_ones(make_swarm, attach, visit):
    swarm = make_swarm("a", scheme="local", rounds=9000)
    home, best = swarm.home("a"), 1237
    swarm.start()
    trainers = attach(swarm, 1, loss=lambda number: 0.7)
    swarm.wait_round("a", 1)
    swarm.stop("a")
    write_history(home, range(2, 5000), lambda number: 0.1 if number == best else 0.7)
    append_round(home, replace(sample_round(4990, 0.7), phases={"waiting": 7000.0}))
    folder = checkpoints.checkpoint_of(home, skip_to(home, best)).folder
    skip_to(home, 5000)
    (folder / checkpoints.SCORE).write_text("0.1")
    trainers["a"].limit = 5000
    swarm.start()
    assert best not in [each["round"] for each in Client(home).get("/v1/rounds?to=4960&points=500")]
    page = visit(home)
    says(page, "learning", "Round 5,000", "Best, round 1,237: loss 0.1")
    expect(page.locator("#loss .best-label")).to_have_text("best: round 1,237")
    expect(page.locator("#loss .curve.accent")).to_have_count(1)  # thinning is no gap
    says(page, "time", "The longest, round 4,990, took 117 min")
    expect(page.locator("#time .level").last).to_have_text(re.compile(r"^\d s$"))

    answers = []
    page.on("response", lambda answer: "/v1/rounds" in answer.url and answers.append(answer))
    allow(trainers, 5002)
    says(page, "learning", "Round 5,002")
    assert answers and all(len(answer.json()) <= 4 for answer in answers)
