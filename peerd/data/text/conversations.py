"""What one record of a corpus means: a conversation in one of the usual forms, or a document.

A field that changes what should be learnt is honoured, or refused by name. The names of all other
fields are collected, so that `peerd data check` can say what was not read.
"""

import ast
import json
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from peerd.errors import printable

# A "tools" turn lists, as JSON, what the assistant may call. A "tool" turn is a call's result.
Role = Literal["system", "user", "assistant", "tools", "tool"]

ROLES: dict[str, Role] = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human", "prompter"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "bot", "model", "ai"], "assistant"),
    **dict.fromkeys(["tool", "observation", "function", "function_response", "ipython"], "tool"),
}
CALLING_ROLES = ("function_call", "tool_call")  # an assistant's turn whose text is the call

LIST_KEYS = ("messages", "conversations", "conversation")
PROMPT_KEYS = ("prompt", "instruction", "question", "query", "problem", "user", "input", "inputs")
DETAIL_KEYS = ("context", "input", "question")  # follow the prompt, in this order
ANSWER_KEYS = (
    *("completion", "response", "output", "answer"),
    *("assistant", "solution", "target", "targets"),
)
SYSTEM_KEYS = ("system", "system_prompt")
TOOL_KEYS = ("tools", "functions")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
SWITCH_KEYS = ("weight", "kto_tag", "train", "training", "loss", "loss_mask")  # off: not learnt
# These stand before "text", which is often the same conversation already laid out.
PLAIN_PAIRS = ({"prompt", "completion"}, {"prompt", "response"}, {"instruction", "output"})

_MEDIA = "holds media, and peerd reads only text; remove such records"
REFUSED = {
    **dict.fromkeys(
        ["chosen", "rejected"],
        'belongs to a pair of preferences; give the better answer alone, as "completion"',
    ),
    **dict.fromkeys(["image", "images", "audio", "audios", "video", "videos"], _MEDIA),
    "documents": 'is not shown to the model; put its text in the prompt or in "context"',
    "mask": 'can mean either to learn or not to; write "weight": 0 for what is not to be learnt',
}
SPELLED = re.compile(r"""\[\{["'](role|content)["']: .*["'](role|content)["']: .*\}\]\Z""")
SWITCHES = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


class Turn(NamedTuple):
    role: Role
    text: str
    learnt: bool = True  # of the assistant's
    calls: str = ""  # the tools that it calls, as a JSON list of names and arguments
    reasoning: str = ""

    @property
    def is_answer(self) -> bool:
        return self.role == "assistant" and bool(self.text or self.calls)

    @property
    def is_scored(self) -> bool:
        return self.is_answer and self.learnt


class BadRecord(Exception):
    """The message is the cause and the fix, without the place."""


class Fields:
    """A record's or a message's fields, which remember whether they were read."""

    def __init__(self, given: Mapping[str, Any], unread: set[str]) -> None:
        self.left = {field_key(key): value for key, value in given.items()}
        self._unread = unread

    def has(self, *keys: str) -> bool:
        # An export of a table gives every record every column, with null where it has none.
        return any(self.left.get(key) is not None for key in keys)

    def take(self, *keys: str) -> Any:
        """The first of them that has a value."""
        return next((self.left.pop(key) for key in keys if self.has(key)), None)

    def is_learnt(self) -> bool:
        learnt = True
        for key in filter(self.has, (*SWITCH_KEYS, "label")):
            switch = SWITCHES.get(str(self.left[key]).strip().lower())
            if switch is None and key != "label":  # a label can also be a topic
                value = printable(str(self.left[key]), 20)
                raise BadRecord(f'"{key}" is {value}, and peerd honours only 0 and 1; use those')
            if switch is not None:
                learnt &= switch
                del self.left[key]
        return learnt

    def close(self, *, refusing: bool = True) -> None:
        for key, value in self.left.items():
            if refusing and value and key in REFUSED:
                raise BadRecord(f'the field "{key}" {REFUSED[key]}')
            if value not in (None, "", [], {}):
                self._unread.add(key)


def field_key(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def is_conversation(keys: Iterable[str]) -> bool:
    """Whether a record with these fields is one."""
    given = set(keys)
    paired = given & set(PROMPT_KEYS) and given & {*ANSWER_KEYS, "instances"}
    return bool(paired or given & set(LIST_KEYS))


def interpret(record: Any, unread: set[str]) -> list[list[Turn] | str]:
    """The record's conversations, or its text. The fields that were passed over join `unread`."""
    if isinstance(record, str):
        return [text_of(record)]
    if isinstance(record, list):
        return [turns_of(record, unread)]
    fields = Fields(record if isinstance(record, dict) else {}, unread)
    present = fields.left.keys() - {key for key in LIST_KEYS if not fields.has(key)}
    if fields.has("instances") and is_conversation(present):
        instances = parsed(fields.take("instances"), "instances")
        if not isinstance(instances, list) or not all(isinstance(i, dict) for i in instances):
            raise BadRecord('"instances" is not a list of inputs with outputs; make it one')
        return [item for each in instances for item in interpret(fields.left | each, unread)]
    plain = present & set(LIST_KEYS) or any(pair <= present for pair in PLAIN_PAIRS)
    if "text" in present and not plain and (fields.has("text") or not is_conversation(present)):
        text = text_of(fields.take("text"))
        fields.close(refusing=False)
        return [text]
    if not is_conversation(present):
        keys = ", ".join(f'"{printable(key, 30)}"' for key in list(fields.left)[:8])
        fields.close()
        raise BadRecord(
            f"this is not a conversation{f' (it has {keys})' if keys else ''}; give it "
            '"messages", "prompt" and "completion", "instruction" and "output", "question" and '
            '"answer", or "text", or write prompt = "its name here" and completion = "its name '
            'here" under [columns] in config.toml'
        )
    return [_conversation(fields, unread)]


def _conversation(fields: Fields, unread: set[str]) -> list[Turn]:
    if fields.has(*LIST_KEYS):
        turns = turns_of(parsed(fields.take(*LIST_KEYS), "messages"), unread)
    else:
        turns = _exchange(fields, unread)
    if history := fields.take("history"):
        turns = _history(parsed(history, "history"), unread) + turns
    if context := fields.take("context"):
        opened = bool(turns) and turns[0].role == "system"
        turns.insert(int(opened), Turn("system", text_of(context)))
    if system := fields.take(*SYSTEM_KEYS):
        turns.insert(0, Turn("system", text_of(system)))
    if tools := parsed(fields.take(*TOOL_KEYS) or None, "tools"):
        turns.insert(0, Turn("tools", as_json(tools if isinstance(tools, list) else [tools])))
    if not fields.is_learnt():
        turns = [turn._replace(learnt=False) for turn in turns]
    fields.close()
    return turns


def _exchange(fields: Fields, unread: set[str]) -> list[Turn]:
    trimmed = not fields.has("prompt")  # an instruction often ends in a stray line break
    prompt, answer = fields.take(*PROMPT_KEYS), fields.take(*ANSWER_KEYS)
    prompt, answer = (
        parsed(value, "messages") if isinstance(value, str) and SPELLED.match(value) else value
        for value in (prompt, answer)
    )
    if is_messages(prompt):
        asked = turns_of(prompt, unread)
    else:
        details = [text_of(fields.take(key)) for key in DETAIL_KEYS]
        text = "\n\n".join([text_of(prompt), *filter(None, details)])
        asked = [Turn("user", text.rstrip() if trimmed else text)]
    if is_messages(answer):
        return asked + turns_of(answer, unread)
    if isinstance(answer, list) and len(answer) > 1 and all(isinstance(a, str) for a in answer):
        raise BadRecord("the answer is a list of several; keep one, or give each its own record")
    text = json.dumps(answer) if isinstance(answer, int | float) else text_of(answer)
    reasoning = text_of(fields.take(*REASONING_KEYS))
    return [*asked, Turn("assistant", text, reasoning=reasoning)]


def _history(history: Any, unread: set[str]) -> list[Turn]:
    if is_messages(history):
        return turns_of(history, unread)
    if not isinstance(history, list) or any(
        not isinstance(p, list) or len(p) != 2 for p in history
    ):
        raise BadRecord('"history" is not a list of [question, answer] pairs; make it one')
    roles: tuple[Role, Role] = ("user", "assistant")
    return [Turn(role, text_of(t)) for pair in history for role, t in zip(roles, pair, strict=True)]


def is_messages(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or "from" in first)


def turns_of(messages: Any, unread: set[str]) -> list[Turn]:
    if not isinstance(messages, list):
        raise BadRecord("the messages are not a list; put them in [ ]")
    return [_turn(Fields(m if isinstance(m, dict) else {}, unread)) for m in messages]


def _turn(fields: Fields) -> Turn:
    spoken = fields.take("role", "from")
    calls = fields.take("tool_calls", "function_call")
    if not isinstance(spoken, str) or not (calls or fields.left.keys() & {"content", "value"}):
        raise BadRecord(
            'a message is incomplete; give it "role" and "content", or "from" and "value"'
        )
    text, key = text_of(fields.take("content", "value")), spoken.strip().lower()
    if key in CALLING_ROLES:
        key, calls, text = "assistant", text, ""
    if (role := ROLES.get(key)) is None:
        known = "use system, user, assistant or tool"
        raise BadRecord(f'the role "{printable(spoken, 40)}" is unknown; {known}')
    reasoning = text_of(fields.take(*REASONING_KEYS))
    turn = Turn(role, text, fields.is_learnt() or role != "assistant", _calls(calls), reasoning)
    fields.close()
    return turn


def _calls(given: Any) -> str:
    """One spelling for OpenAI's, ShareGPT's and the older forms of a call."""
    calls = parsed(given or [], "tool_calls")
    functions = []
    for call in calls if isinstance(calls, list) else [calls]:
        if not isinstance(call, dict) or not isinstance(call := call.get("function", call), dict):
            raise BadRecord('a call of a tool is not an object; give it "name" and "arguments"')
        arguments = parsed(call.get("arguments", call.get("parameters")) or {}, "arguments")
        functions.append({"name": call.get("name", ""), "arguments": arguments})
    return as_json(functions) if functions else ""


def parsed(value: Any, key: str) -> Any:
    """A table's cell, and many a JSON file, holds a list or an object as text."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return json.loads(json.dumps(ast.literal_eval(value)))  # as pandas writes it
    raise BadRecord(f'"{key}" is text that is not JSON; write it as JSON')


def as_json(value: Any) -> str:
    return text_of(json.dumps(value, ensure_ascii=False))


def text_of(content: Any) -> str:
    match content:
        case None:
            return ""
        case list():
            return "".join(text_of(part) for part in content)
        case str(text) | {"text": str(text)}:
            try:
                text.encode()
            except UnicodeEncodeError:
                raise BadRecord(r"a \u escape is half of a character; remove it") from None
            return text.replace("\r\n", "\n")
        case {"type": str(kind)}:
            raise BadRecord(f'a message has a part of type "{printable(kind, 30)}"; keep only text')
    raise BadRecord("a message's content is not text; make it a string")


def spelled_out(turns: Sequence[Turn], native: Container[str] = ()) -> list[Turn]:
    """The conversation for a format that has no place for some of its parts, which become text.

    `native` are those that it has: any of "tools", "calls", "tool" and "reasoning".
    """
    result: list[Turn] = []
    for turn in turns:
        if turn.calls and "calls" not in native:
            calls = (f"<tool_call>{as_json(call)}</tool_call>" for call in json.loads(turn.calls))
            turn = turn._replace(text="\n".join(filter(None, [turn.text, *calls])), calls="")
        if turn.reasoning and "reasoning" not in native:
            text = f"<think>\n{turn.reasoning}\n</think>\n{turn.text}"
            turn = turn._replace(text=text, reasoning="")
        if turn.role == "tool" and "tool" not in native:
            turn = turn._replace(role="user")
        if turn.role == "tools" and "tools" not in native:
            turn = Turn("system", f"<tools>{turn.text}</tools>")
        if result and result[-1].role == turn.role == "system":  # most templates take only one
            turn = turn._replace(text=f"{result.pop().text}\n\n{turn.text}")
        result.append(turn)
    return result
