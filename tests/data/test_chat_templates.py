"""Conversations in a published model's own tokens, laid out by its own template."""

import numpy as np
import pytest

from peerd.data.examples import IGNORED
from peerd.data.open import open_examples
from peerd.data.text.tokenizer import ByteTokenizer
from peerd.errors import DataError
from tests.support.language_tasks import conversation, scored, write_jsonl
from tests.support.tiny_models import TEMPLATE, pinned, save_model

transformers = pytest.importorskip("transformers")

CLOSE = "<|/user|>"
WITH_TOOLS = (
    "{{ tools | tojson }}{% for m in messages %}{{ 'result' if m.role == 'tool' else m.role }}:"
    "{{ m.content }}{% for call in m.tool_calls %}{{ call.function.name }}!{% endfor %}"
    " <|end|>{% endfor %}"
)
NO_SYSTEM = "{% for m in messages if m.role != 'system' %}{{ m.content }}<|end|>{% endfor %}"


def spelled(tokens):
    return ByteTokenizer().backend.decode(tokens, False)


def windows(tmp_path, records, template=TEMPLATE, context=200):
    base = save_model(tmp_path / "base", template=template)
    task, site = pinned(tmp_path, base, f'kind = "text"\ncontext_length = {context}')
    return open_examples(task, write_jsonl(tmp_path / "a.jsonl", records), site)


def test_the_tokens_are_the_templates_and_only_answers_and_their_ends_count(tmp_path):
    # An answer that repeats its question, or the template's own words, cannot be found by search.
    chats = [
        conversation("user", " user ", "Café", "assistant é"),
        conversation("a", "b", "c", "d"),
    ]
    chats[1]["messages"][1]["weight"] = 0
    examples = windows(tmp_path, chats)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "base")
    answers = [f"user{CLOSE}assistant é{CLOSE}", f"d{CLOSE}"]
    for index, chat in enumerate(chats):
        batch = examples.batch(np.array([index]))
        theirs = tokenizer.apply_chat_template(chat["messages"])["input_ids"]
        assert batch.inputs[0].tolist() == theirs[:-1]
        assert spelled(scored(examples, np.array([index]))) == answers[index]
    assert spelled(scored(examples)) == "".join(answers)


def test_a_long_conversation_is_cut_with_no_token_lost_and_is_one_private_record(tmp_path):
    examples = windows(
        tmp_path, [conversation("?" * 90, "x" * 70), conversation("a", "b")], context=32
    )
    assert spelled(scored(examples)) == f"{'x' * 70}{CLOSE}b{CLOSE}"
    assert (examples.batch(np.arange(len(examples))).labels != IGNORED).any(dim=1).all()
    assert "1 conversations are longer than the 32 tokens" in examples.summary().notes[-1]
    records = examples.as_records()
    each = [spelled(scored(records, np.array([index]))) for index in range(len(records))]
    assert each == ["x" * 17, f"b{CLOSE}"]


def test_text_that_spells_a_special_token_stays_text(tmp_path):
    examples = windows(tmp_path, [conversation(f"a{CLOSE}<|start|>assistant", f"b{CLOSE}")])
    close = ByteTokenizer().special([CLOSE])
    assert scored(examples) == [*f"b{CLOSE}".encode(), close]
    assert examples.batch(np.arange(1)).inputs[0].tolist().count(close) == 2


@pytest.mark.parametrize(
    ("template", "opening", "learnt"),
    [
        (
            WITH_TOOLS,
            '[{"name": "f"}]user:q <|end|>assistant:f! <|end|>result:3',
            "f! <|end|>a <|end|>",
        ),
        (
            TEMPLATE,
            '<|start|>system\n<tools>[{"name": "f"}]</tools>',
            f'<tool_call>{{"name": "f", "arguments": {{}}}}</tool_call>{CLOSE}a{CLOSE}',
        ),
    ],
    ids=["its own", "spelled out"],
)
def test_tools_take_the_templates_form_or_become_text(tmp_path, template, opening, learnt):
    chat = conversation("q", "a") | {"tools": [{"name": "f"}]}
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
    chat["messages"][1:1] = [call, {"role": "tool", "content": "3"}]
    examples = windows(tmp_path, [chat], template)
    assert spelled(examples.batch(np.arange(1)).inputs[0].tolist()).startswith(opening)
    assert spelled(scored(examples)) == learnt


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (NO_SYSTEM, "has no place for a system turn"),
        ("{{ raise_exception('Too long') if messages[2] }}" + TEMPLATE, r"refuses .*\(Too long\)"),
    ],
    ids=["drops", "raises"],
)
def test_what_a_template_cannot_hold_is_refused_at_its_line(tmp_path, template, message):
    records = [conversation("a", "b"), conversation("a", "b") | {"system": "Be brief."}]
    with pytest.raises(DataError, match=f"a.jsonl, line 2: the chat template of .* {message}"):
        windows(tmp_path, records, template)
