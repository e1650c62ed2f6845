"""Every usual way to write a conversation, and the fields that change what is learnt."""

import csv
import json

import numpy as np
import openpyxl
import pytest

from peerd.data.examples import Site
from peerd.data.open import open_examples
from peerd.data.text.tokenizer import ByteTokenizer
from peerd.errors import DataError
from tests.support.commands import peerd
from tests.support.language_tasks import conversation, scored, text_task, write_jsonl

BYTES = ByteTokenizer()
ASKED, ANSWERED = conversation("Beds?", "Three.")["messages"]
CALL = {"name": "beds", "arguments": {"ward": "B"}}
CALLED = '<tool_call>{"name": "beds", "arguments": {"ward": "B"}}</tool_call>'


def opened(path, **site):
    return open_examples(text_task(context=400), path, Site(**site))


def read(tmp_path, *records):
    """All of the text that the model sees, and the part that it learns."""
    examples = opened(write_jsonl(tmp_path / "a.jsonl", records))
    seen = examples.batch(np.arange(len(examples))).inputs.flatten().tolist()
    return BYTES.decode(seen), BYTES.decode(scored(examples))


def around(*messages):
    return {"messages": [ASKED, *messages, ANSWERED]}


@pytest.mark.parametrize(
    ("record", "seen", "learnt"),
    [
        ({"question": "Q", "answer": 5}, "Q5", "5"),
        ({"Input": "Q", "Output": "A"}, "QA", "A"),
        ({"instruction": "Q", "context": "C", "response": "A"}, "Q\n\nCA", "A"),
        ({"prompt": "Q", "input": "I", "completion": "A", "label": True}, "Q\n\nIA", "A"),
        ({"system_prompt": "S", "question": "Q", "response": "A"}, "SQA", "A"),
        (
            {"instruction": "Q", "output": "A", "history": [["q", "a"]], "system": "S"},
            "SqaQA",
            "aA",
        ),
        (
            {"instruction": "Q", "instances": [{"input": n, "output": n * 2} for n in "12"]},
            "Q\n\n111Q\n\n222",
            "1122",
        ),
        (around(ANSWERED | {"content": "Two.", "weight": 0}), "Beds?Two.Three.", "Three."),
        (around(ANSWERED | {"content": "Two.", "train": False}), "Beds?Two.Three.", "Three."),
        ({"messages": [ASKED, ANSWERED], "context": "C"}, "CBeds?Three.", "Three."),
        ({"messages": [ASKED, ANSWERED], "tools": [1]}, "<tools>[1]</tools>Beds?Three.", "Three."),
        (
            {"messages": [ASKED, ANSWERED | {"reasoning_content": "R"}]},
            "Beds?<think>\nR\n</think>\nThree.",
            "<think>\nR\n</think>\nThree.",
        ),
    ],
)
def test_a_field_that_changes_what_is_learnt_is_honoured(tmp_path, record, seen, learnt):
    assert read(tmp_path, record) == (seen, learnt)


def test_every_spelling_of_a_call_is_learnt_and_its_result_only_read(tmp_path):
    spelled = CALL | {"arguments": json.dumps(CALL["arguments"])}
    for call in (
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": spelled}]},
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "assistant", "content": None, "function_call": spelled},
        {"from": "function_call", "value": json.dumps(CALL)},
    ):
        record = around(call, {"role": "tool", "content": "3"})
        assert read(tmp_path, record) == (f"Beds?{CALLED}3Three.", f"{CALLED}Three.")


def test_the_check_counts_unwanted_answers_and_names_the_form_and_the_unread_fields(tmp_path):
    good = {"prompt": "Dose?", "completion": "5 mg"}
    records = [good | {"id": 7, "label": "dosing"}, good | {"label": False}, good | {"weight": 0}]
    summary = opened(write_jsonl(tmp_path / "a.jsonl", records)).summary()
    assert summary.skipped == {"conversation marked as not to be learnt": 2}
    assert summary.notes == [
        "Read as conversations in JSON.",
        'These fields were not read: "id", "label".',
    ]
    weighted = [around(ANSWERED | {"weight": weight}) for weight in (0, 1)]
    paths = [write_jsonl(tmp_path / f"{i}.jsonl", [record]) for i, record in enumerate(weighted)]
    assert len({opened(path).summary().fingerprint for path in paths}) == 2


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"prompt": "Q", "chosen": "A", "rejected": "B"}, '"chosen" belongs to a pair'),
        (around() | {"images": ["a.png"]}, '"images" holds media'),
        (around() | {"documents": [{"text": "D"}]}, '"documents" is not shown'),
        (around(ANSWERED | {"weight": 0.5}), '"weight" is 0.5'),
        (around(ANSWERED | {"mask": True}), '"mask" can mean either'),
        (conversation([{"type": "image_url", "image_url": "x"}], "A"), 'type "image_url"'),
        ({"question": "Q", "answer": ["A", "B"]}, "a list of several"),
        ({"instruction": "Q", "output": "A", "history": ["q"]}, '"history" is not'),
        ({"Frage": "Q", "Antwort": "A"}, r'it has "frage", "antwort".*"instruction".*\[columns\]'),
        ({"prompt": "Q", "completion": "A", "label": False}, "marked as not to be learnt: 1"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, record, message):
    with pytest.raises(DataError, match=f"a.jsonl.*{message}"):
        read(tmp_path, record)


PAIRS = [('Café, "or" tea?', "Tea.\nAlways; 3 €"), ("2 + 3", "5")]


def write_rows(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def test_content_and_not_the_suffix_decides_the_form(tmp_path):
    records = [conversation(*pair) for pair in PAIRS]
    clean = opened(write_jsonl(tmp_path / "clean.jsonl", records)).summary().fingerprint
    folder = tmp_path / "forms"
    folder.mkdir()
    write_jsonl(folder / "lines.txt", records)
    write_jsonl(folder / "lines.log", records)
    (folder / "array.dat").write_text(json.dumps(records, indent=1), "utf-16")
    write_rows(folder / "a.csv", [("Question", "Answer"), *PAIRS], "cp1252", delimiter=";")
    write_rows(folder / "tabs.txt", [("prompt", "completion"), *PAIRS], "utf-16", delimiter="\t")
    for name, spell in {"json.csv": json.dumps, "pandas.csv": repr}.items():
        write_rows(
            folder / name, [["id", "messages"], *([1, spell(r["messages"])] for r in records)]
        )
    book = openpyxl.Workbook()
    for row in [("Our questions",), (), ("instruction", "output"), *PAIRS]:
        book.active.append(row)
    book.save(folder / "a.xlsx")
    for path in folder.iterdir():
        summary = opened(path).summary()
        assert summary.fingerprint == clean, path
        assert summary.notes[0].startswith("Read as conversations in "), path

    write_rows(folder / "list.csv", [("file", "author"), ("lines.txt", "A")])
    whole = opened(folder)
    assert (whole.survey.conversations, sum(whole.summary().skipped.values())) == (16, 1)


def test_messages_in_parquet_are_read(tmp_path):
    parquet, records = pytest.importorskip("pyarrow.parquet"), [conversation(*p) for p in PAIRS]
    parquet.write_table(pytest.importorskip("pyarrow").Table.from_pylist(records), tmp_path / "a")
    assert scored(opened(tmp_path / "a")) == scored(opened(write_jsonl(tmp_path / "b", records)))


def test_prose_that_looks_like_json_or_a_header_stays_text(tmp_path):
    for text in ('{"colour": "red"} is JSON.', "Question\nAnswer me.", "[1] A note, and an answer"):
        (tmp_path / "a.txt").write_text(text)
        examples = opened(tmp_path / "a.txt")
        assert BYTES.decode(scored(examples)) == text
        assert examples.summary().notes == ["Read as plain text."]


def test_a_site_names_its_own_fields(tmp_path):
    columns = {"prompt": "Frage", "completion": "Antwort"}
    write_rows(tmp_path / "a.csv", [("Frage", "Antwort"), ("Wo?", "Hier.")])
    with pytest.raises(DataError, match=r'line 2: this is not a conversation \(it has "frage"'):
        opened(tmp_path / "a.csv")
    write_jsonl(tmp_path / "a.txt", [{"Frage": "Wo?", "Antwort": "Hier."}])
    for name in ("a.csv", "a.txt"):
        assert BYTES.decode(scored(opened(tmp_path / name, columns=columns))) == "Hier."


def test_a_text_template_is_drafted_from_conversations(tmp_path):
    path = write_jsonl(tmp_path / "Ward notes.jsonl", [around()])
    for name, kind in {"chat": "gpt", "instruct": "transformers", None: "transformers"}.items():
        draft = peerd("task", "new", *filter(None, [name]), "--from", path).stdout
        assert draft.startswith('name = "ward-notes"') and f'kind = "{kind}"' in draft
        assert "# Read as conversations in JSON." in draft
