"""Three real daemons learn a chat with the owner's tokenizer, and then `peerd generate` talks."""

import json

import pytest
from click.testing import CliRunner

from peerd.cli.main import cli
from peerd.local.swarm import LocalSwarm
from tests.support.language_tasks import conversation, task_text, write_jsonl

TRAINING = "rounds = 6\nround_steps = 15\nbatch_size = 2\nlearning_rate = 0.01\nwarmup_steps = 5"
# Only the owner's text has made the vocabulary, so the globe is spelled in four bytes.
CHATS = {
    "owner": [conversation("a", "oui é"), conversation("b", "\x1b[2J")],
    "second": [conversation("a", "oui é"), conversation("c", "🌍")],
    "third": [conversation("b", "\x1b[2J"), conversation("c", "🌍")],
}


@pytest.fixture(scope="module")
def peerd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    sites = {name: write_jsonl(folder / f"{name}.jsonl", CHATS[name] * 20) for name in CHATS}
    task = task_text("layers = 2", 'tokenizer = "characters"', 12, TRAINING)
    with LocalSwarm(folder, task.replace("local", "decentralized"), sites) as swarm:
        swarm.start()
        swarm.wait_finished()

    def run(*arguments, exit_code=0, **options):
        home = ["--home", str(swarm.home("second").path)]
        result = CliRunner().invoke(cli, [*home, *map(str, arguments)], **options)
        assert result.exit_code == exit_code, result.output
        return result.stdout

    return run


def test_a_member_answers_what_only_the_others_taught(peerd, tmp_path):
    def answer(*arguments, **options):
        return peerd("generate", "--chat", "--temperature", 0, *arguments, **options)

    assert answer("b") == "\\x1b[2J\n"
    assert answer("c") == "🌍\n"
    assert answer("-", input="a") == "oui é\n"
    dialogue = answer(input="a\n\nc\n")
    assert dialogue.startswith("oui é\n") and dialogue.count("\n") == 2

    data = write_jsonl(tmp_path / "owner.jsonl", CHATS["owner"])
    figures = json.loads(peerd("evaluate", "--data", data, "--json"))
    assert figures["tokens"] == 11 and figures["perplexity"] < 1.5

    peerd("export", tmp_path / "out")
    assert answer("a", "--model", tmp_path / "out") == "oui é\n"

    def sample(seed):
        return peerd("generate", "x\udcff", "--temperature", 3, "--top-k", 200, "--seed", seed)

    assert sample(1) == sample(1) != sample(2)
    assert sample(1).startswith("x\ufffd")
    peerd("generate", "--temperature", "nan", exit_code=2)
    peerd("generate", "--system", "Be brief.", exit_code=2)
