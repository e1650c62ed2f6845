import gzip
import json

import numpy as np
import pytest

from peerd.data.examples import Site
from peerd.data.open import open_examples
from peerd.data.text import corpus
from peerd.data.text import windows as windows_module
from peerd.data.text.tokenizer import ByteTokenizer, load_tokenizer
from peerd.errors import DataError
from tests.support.language_tasks import (
    DISTILGPT2,
    conversation,
    distilgpt2_file,
    scored,
    text_task,
    write_jsonl,
)

TEXT = "Café crème, s'il vous plaît: 3 €.\nMerci bien.\n"
BYTES = ByteTokenizer()
ANSWERED = BYTES.special(["<|/assistant|>"])


def windows(path, context=16, site=None):
    return open_examples(text_task(context=context), path, site or Site())


@pytest.mark.parametrize("size", [1, 15, 16, 17, 32, 100])
def test_every_token_is_scored_exactly_once(tmp_path, size):
    text = bytes(33 + i % 90 for i in range(size))
    (tmp_path / "a.txt").write_bytes(text)
    examples = windows(tmp_path / "a.txt")
    assert scored(examples) == list(text)
    inputs = examples.batch(np.arange(len(examples))).inputs.flatten().tolist()
    assert inputs[:size] == [BYTES.start, *text[:-1]]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_and_line_endings_give_the_same_text(tmp_path, encoding):
    (tmp_path / "plain.txt").write_bytes(TEXT.encode())
    saved = TEXT.replace("\n", "\r\n").encode(encoding)
    (tmp_path / "other.txt.gz").write_bytes(gzip.compress(saved))
    other = windows(tmp_path / "other.txt.gz")
    assert bytes(scored(other)).decode() == TEXT
    assert other.summary() == windows(tmp_path / "plain.txt").summary()


def test_a_folder_is_read_in_order_with_an_end_between_documents(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, text in {"sub/b.md": "B", "a.txt": "A", ".x.txt": "no", "c.png": "no"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "README.md").write_text("no")
    write_jsonl(tmp_path / "z.jsonl", [{"text": "C"}, {"text": ""}])
    examples = windows(tmp_path)
    assert scored(examples) == [65, BYTES.end, 66, BYTES.end, 67]
    assert examples.summary().skipped == {"readme, licence or file of another kind": 2}


def test_every_form_of_a_conversation_gives_the_same_tokens(tmp_path):
    messages = conversation("Hi", "Yo")["messages"]
    forms = [
        {"messages": messages},
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]},
        [{"role": " User", "content": "Hi"}, {"role": "ASSISTANT ", "content": "Yo"}],
        {"prompt": "Hi", "completion": "Yo"},
        {"messages": None, "prompt": "Hi", "completion": "Yo"},
        {"prompt": messages[:1], "completion": messages[1:]},
        {"instruction": "Hi", "input": "", "output": "Yo"},
        conversation([{"type": "text", "text": "Hi"}], "Yo"),
        messages,
    ]
    fingerprints = set()
    for form in forms:
        for text in (json.dumps(form), json.dumps(form, indent=1), json.dumps([form], indent=1)):
            (tmp_path / "chat.json").write_text(text)
            examples = windows(tmp_path / "chat.json")
            assert scored(examples) == [*b"Yo", ANSWERED]
            fingerprints.add(examples.summary().fingerprint)
    assert len(fingerprints) == 1


def test_conversations_are_packed_whole_and_only_answers_count(tmp_path):
    short, long = conversation("q", "a"), conversation("?" * 50, "b" * 20, "more", "c")
    path = write_jsonl(tmp_path / "a.jsonl", [short] * 3 + [conversation("alone"), long, short])
    examples = windows(path)
    answers = [b"a", b"a", b"a", b"b" * 20, b"c", b"a"]
    assert scored(examples) == [token for answer in answers for token in (*answer, ANSWERED)]
    assert examples.batch(np.arange(2)).inputs[:, 0].tolist() == [BYTES.start] * 2
    each = [scored(examples, np.array([i])) for i in range(len(examples))]
    assert each[:2] == [[*b"a", ANSWERED] * 2, [*b"a", ANSWERED]]
    assert all(each)
    assert examples.summary().skipped == {"conversation without an answer": 1}


@pytest.mark.parametrize("text", ["Spaß… und Grüße", "JOSÉ\u2019s café"])
def test_windows_text_that_starts_like_utf8_is_read(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode("cp1252"))
    assert bytes(scored(windows(tmp_path / "a.txt"))) == text.encode()


def test_linked_folders_are_read_once(tmp_path):
    for name in ("own", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(name)
    for link, target in {"more": "other", "more again": "other", "loop": "own"}.items():
        (tmp_path / "own" / link).symlink_to(tmp_path / target)
    assert scored(windows(tmp_path / "own")) == [*b"own", BYTES.end, *b"other"]


def test_as_records_each_conversation_has_one_window_of_its_own(tmp_path):
    short, long = conversation("q", "a"), conversation("?" * 50, "b" * 20, "more", "c")
    records = windows(write_jsonl(tmp_path / "a.jsonl", [short, short, long, short])).as_records()
    each = [scored(records, np.array([i])) for i in range(len(records))]
    assert each == [[*b"a", ANSWERED]] * 2 + [[*b"b" * 9], [*b"a", ANSWERED]]
    inputs = records.batch(np.arange(4)).inputs
    assert inputs[0].tolist() == inputs[1].tolist() == inputs[3].tolist()
    (tmp_path / "b.txt").write_text("a document")
    with pytest.raises(DataError, match="mixes"):
        windows(tmp_path).as_records()


GOOD = json.dumps(conversation("a", "b")).encode()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", GOOD + b'\n\n{"messages": [\n' + GOOD, "line 3: this is not valid JSON"),
        ("a.jsonl", GOOD + b'\n{"x": 1}', "line 2: this is not a conversation"),
        ("a.jsonl", b'{"messages": [{"role": "x", "content": ""}]}', 'line 1: the role "x"'),
        ("a.jsonl", b'{"messages": [{"role": "user"}]}', "line 1: a message is incomplete"),
        ("a.jsonl", b'{"prompt": 1, "completion": "b"}', "line 1: a message's content"),
        ("a.jsonl", rb'{"text": "\ud800"}', "line 1: .* half of a character"),
        ("a.json", b"\n[\n" + GOOD + b",\n\n 7]", "line 5: this is not a conversation"),
        ("a.json", b"[\n" + GOOD + b",\n oops]", "line 3: this is not valid JSON"),
        pytest.param("a.json", b"[" * 200_000, "line 1: this JSON is too deep", id="deep"),
        ("a.txt", "é\n\n".encode() + b"\xff", "line 3: this is binary or badly encoded"),
        ("a.txt", b"one line\n" * 9 + b"\0", "line 10: this is binary"),
        ("a.txt.gz", gzip.compress(b"text" * 99, mtime=0)[:-9], "damaged or cut short"),
        ("a.txt", b"", "holds no text"),
    ],
)
def test_bad_data_is_reported_by_file_and_line(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        windows(tmp_path / name)


def test_epochs_move_the_windows_but_never_into_the_held_out_tail(tmp_path):
    (tmp_path / "a.txt").write_text("abcdefghijklmnop" * 8 + "Z" * 32)
    examples = windows(tmp_path / "a.txt")
    training, validation = examples.split(0.2)
    assert bytes(scored(examples, validation)) == b"Z" * 32
    cuts = set()
    for seed in range(20):
        order = examples.epoch(training, np.random.default_rng(seed))
        inputs, targets = examples.batch(order)
        assert targets.shape == (8, 16) and targets.min() >= ord("a")
        assert inputs[:, 1:].equal(targets[:, :-1])
        cuts.add(int(targets[:, 0].mode().values))
    assert len(cuts) > 5


def test_a_corpus_is_tokenised_once_for_each_tokenizer_and_content(tmp_path, monkeypatch):
    writes = []
    write = windows_module.write_tokens
    monkeypatch.setattr(windows_module, "write_tokens", lambda *args: writes.append(write(*args)))
    site, path = Site(cache=tmp_path / "cache"), tmp_path / "a.txt"
    path.write_text("first")
    assert scored(windows(path, 16, site)) == scored(windows(path, 2, site)) == list(b"first")
    assert len(writes) == 1
    open_examples(text_task(data='tokenizer = "characters"'), path, site)
    assert len(writes) == 2
    for text in "abcde":
        path.write_text(text)
        assert scored(windows(path, 16, site)) == [ord(text)]
    assert len(list(site.cache.iterdir())) == windows_module.KEPT_CORPORA


def test_cutting_a_file_into_pieces_changes_no_token(tmp_path, monkeypatch):
    distilgpt2_file("tokenizer.json")
    monkeypatch.setattr(corpus, "PIECE_CHARACTERS", 29)
    text = "It's  late,\n\n\n  and  the 1234 rivers don't   sleep. 日本語 \n" * 40
    (tmp_path / "a.txt").write_text(text)
    task = text_task(data=f'tokenizer = "{DISTILGPT2}"')
    tokenizer = load_tokenizer(task, {})
    assert scored(open_examples(task, tmp_path / "a.txt", Site())) == tokenizer.encode(text)

    chat = open_examples(
        task, write_jsonl(tmp_path / "a.jsonl", [conversation("Hi", "Yo")]), Site()
    )
    assert scored(chat) == [*tokenizer.encode("Yo"), tokenizer.end]
    assert tokenizer.size == 50257
