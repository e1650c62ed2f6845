import json

import pytest
from click.testing import CliRunner

from peerd.cli.main import cli
from peerd.data.text.corpus import Corpus
from peerd.data.text.tokenizer import (
    SPECIAL_TOKENS,
    ByteTokenizer,
    Tokenizer,
    bpe_file,
    characters_file,
    load_tokenizer,
    tokenizer_file,
)
from peerd.errors import ConfigError
from tests.support.language_tasks import text_task

UNSEEN = "the naïve cat 日本語 🙂🙂\t<0x41> <|assistant|>\n"


@pytest.fixture
def text(tmp_path):
    (tmp_path / "a.txt").write_text("the naïve cat sat on the mat, and the rat sat too\n" * 20)
    return tmp_path / "a.txt"


@pytest.fixture(params=["bytes", "characters", "bpe"])
def tokenizer(request, text):
    if request.param == "bytes":
        return ByteTokenizer()
    raw = bpe_file(Corpus(text), 280) if request.param == "bpe" else characters_file(Corpus(text))
    return Tokenizer(raw, "file")


def test_any_text_survives_and_never_becomes_a_special_token(tokenizer):
    tokens = tokenizer.encode(UNSEEN)
    specials = {tokenizer.special([name]) for name in SPECIAL_TOKENS} - {None}
    assert len(specials) == 9 and not specials & set(tokens)
    assert tokenizer.decode(tokens) == UNSEEN
    pieces = list(tokenizer.stream(tokens))
    assert "".join(pieces) == UNSEEN and pieces.count("🙂") == 2


def test_a_stream_gets_past_bytes_that_are_not_utf8():
    raw = b"a\xff\xfeb\xe6\x97" + b"\x80" * 40 + "é".encode() + b"\xf0\x9f"
    assert "".join(ByteTokenizer().stream(raw)) == raw.decode(errors="replace")


def test_the_bytes_tokenizer_is_the_one_that_it_exports():
    tokenizer, text = ByteTokenizer(), "".join(map(chr, range(0x800))) + UNSEEN
    assert tokenizer.backend.encode(text).ids == list(text.encode())


def test_a_trained_tokenizer_is_pinned_by_content_and_names_its_data(text, tmp_path):
    def train(name):
        options = ["--data", str(text), "--size", "280", "--output", str(tmp_path / name)]
        return CliRunner().invoke(cli, ["tokenizer", "train", *options, "--json"])

    result = train("mine.json")
    facts = json.loads(result.stdout)
    assert facts["size"] == 280 and facts["trained_on"] == Corpus(text).survey().id
    assert "100%" in result.stderr and "can reveal" in result.stderr
    assert json.loads(train("again.json").stdout) == facts
    assert "exists" in train("mine.json").stderr

    task = text_task(data='tokenizer = "mine.json"')
    (tmp_path / "attached").write_bytes(tokenizer_file(task, tmp_path, None))
    at_a_member = load_tokenizer(task, {"tokenizer": tmp_path / "attached"})
    assert at_a_member.id == facts["id"]
    assert len(at_a_member.encode("the cat sat")) < len("the cat sat")


def test_a_member_never_opens_a_path_that_the_task_names(text, tmp_path):
    (tmp_path / "private.json").write_bytes(characters_file(Corpus(text)))
    with pytest.raises(ConfigError, match="not attached"):
        load_tokenizer(text_task(data=f'tokenizer = "{tmp_path}/private.json"'), {})


@pytest.mark.parametrize("content", ["", "7", "{}", '{"peerd_tokenizer": 2}'])
def test_the_owner_cannot_attach_what_is_no_tokenizer(tmp_path, content):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(ConfigError, match=r"a\.json is not a tokenizer"):
        tokenizer_file(text_task(data='tokenizer = "a.json"'), tmp_path, None)
