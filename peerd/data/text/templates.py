"""A published model's own tokenizer, and conversations laid out by its own chat template.

Few templates mark the assistant's turns, and some write a turn differently once another follows
it. So an answer's place is found by comparing the conversation with itself, that answer replaced.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from tokenizers import normalizers

from peerd.data.base_model import BaseModel
from peerd.data.text.conversations import BadRecord, Turn, spelled_out
from peerd.data.text.tokenizer import ChatFormat, Tokenizer, Tokens
from peerd.errors import printable

# Two of Unicode's noncharacters, which are reserved for such uses and are in no text.
STAND_IN = "\ufdd0"  # for the answer that is looked for
BREAK = "\ufdd1"  # inside a text's spelling of a special token, until the tokens have been found

# For each part that a template may have a place for, what its source then mentions.
NATIVE_PARTS = {
    "tools": r"\btools\b",
    "calls": r"\btool_calls\b",
    "tool": r"""["'](tool|ipython)["']""",
    "reasoning": r"""\breasoning_content\b|[."']thinking\b""",
}


class ModelTokenizer(Tokenizer):
    def __init__(self, base: BaseModel) -> None:
        self.own = own = base.tokenizer()
        super().__init__(own.backend_tokenizer.to_str().encode(), base.name)
        self.name = base.name
        self.id = hashlib.sha256(msgspec.json.encode(base.pin)).hexdigest()
        self.end = self.end if own.eos_token_id is None else own.eos_token_id
        self.start = self.end if own.bos_token_id is None else own.bos_token_id
        config = base.config().get_text_config()
        self.size = min(self.size, config.vocab_size)  # some list a token that only images use
        self.ends = {self.end, *np.atleast_1d(getattr(config, "eos_token_id", None) or []).tolist()}

    def opening(self, text: str) -> list[int]:
        """Some models expect their start token before any text."""
        starts = self.backend.encode("a").ids[0] == self.start
        return ([self.start] * starts + self.encode(text)) or [self.start]

    def chat_format(self) -> ChatFormat:
        return TemplateFormat(self) if self.own.chat_template else ChatFormat(self)


class TemplateFormat(ChatFormat):
    """Each conversation has windows of its own, as the model saw them when it learnt to chat."""

    packs = False

    def __init__(self, tokenizer: ModelTokenizer) -> None:
        self.tokenizer, self._own, self._name = tokenizer, tokenizer.own, tokenizer.name
        self._backend = backend = type(tokenizer.backend).from_str(tokenizer.backend.to_str())
        backend.post_processor = None  # it would trim the offsets of spaces
        # Special tokens are found before the text is normalised, and so before a break is removed.
        steps = [normalizers.Replace(BREAK, ""), *filter(None, [backend.normalizer])]
        backend.normalizer = normalizers.Sequence(steps)
        added = backend.get_added_tokens_decoder().items()
        self._special = {index: token.content for index, token in added if token.special}
        self._spelled = re.compile("|".join(map(re.escape, self._special.values())) or "(?!)")
        source = str(self._own.chat_template)
        self._native = {part for part, sign in NATIVE_PARTS.items() if re.search(sign, source)}
        question, answer = Turn("user", "a"), Turn("assistant", "b")
        try:
            self._has_system = STAND_IN in self._render([Turn("system", STAND_IN), question])
        except BadRecord:
            self._has_system = False
        scored = [token for token in self.marked([question, answer]).tolist() if token >= 0]
        self.stops = tokenizer.ends | (set(scored[-1:]) & self._special.keys())

    def marked(self, turns: Sequence[Turn]) -> Tokens:
        turns = self._prepared(turns)
        text = self._render(turns)
        encoding = self._backend.encode(text, add_special_tokens=False)
        tokens = np.array(encoding.ids, np.int32)
        starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
        scored = np.zeros(len(tokens), bool)
        for at in (at for at, turn in enumerate(turns) if turn.is_scored):
            other = self._render([*turns[:at], Turn("assistant", STAND_IN), *turns[at + 1 :]])
            if other == text:
                raise BadRecord(
                    f"the chat template of {self._name} leaves an answer out; remove it"
                )
            start = shared_start(text, other)
            end = len(text) - shared_start(text[start:][::-1], other[start:][::-1])
            first, after = np.searchsorted(ends, start, "right"), np.searchsorted(starts, end)
            scored[first : self._closed(tokens, int(after))] = True
        return np.where(scored, tokens, ~tokens)

    def _closed(self, tokens: Tokens, after: int) -> int:
        """Where an answer's tokens end, with the special one that closes the turn."""
        if tokens[after - 1] not in self._special:
            for at in range(after, len(tokens)):
                if tokens[at] in self._special:
                    return at + 1
                if self.tokenizer.decode([int(tokens[at])]).strip():
                    break
        return after

    def prompt(self, turns: Sequence[Turn]) -> list[int]:
        text = self._render(self._prepared(turns), add_generation_prompt=True)
        return list(self._backend.encode(text, add_special_tokens=False).ids)

    def _prepared(self, turns: Sequence[Turn]) -> list[Turn]:
        """Text that spells a special token stays text, so a user's turn cannot forge an answer."""

        def broken(text: str) -> str:
            return self._spelled.sub(lambda match: match[0][0] + BREAK + match[0][1:], text)

        turns = spelled_out(turns, self._native)
        if not self._has_system and any(turn.role == "system" for turn in turns):
            raise BadRecord(
                f"the chat template of {self._name} has no place for a system turn or for tools; "
                "put their text in the user's turn"
            )
        return [
            t._replace(text=broken(t.text), calls=broken(t.calls), reasoning=broken(t.reasoning))
            for t in turns
        ]

    def _render(self, turns: Sequence[Turn], **options: bool) -> str:
        tools = [tool for turn in turns if turn.role == "tools" for tool in json.loads(turn.text)]
        messages = [as_message(turn) for turn in turns if turn.role != "tools"]
        try:
            text = self._own.apply_chat_template(
                messages, tools=tools or None, tokenize=False, **options
            )
        except Exception as error:  # a template raises what its author chose
            cause = printable(str(error), 200).rstrip(".")
            raise BadRecord(
                f"the chat template of {self._name} refuses this conversation ({cause}); "
                "correct or remove it"
            ) from None
        return str(text)


def shared_start(first: str, second: str) -> int:
    """How many characters both begin with."""
    size = min(len(first), len(second))
    ours, theirs = (np.frombuffer(t[:size].encode("utf-32-le"), "<u4") for t in (first, second))
    return int(np.append(ours != theirs, True).argmax())


def as_message(turn: Turn) -> dict[str, Any]:
    message: dict[str, Any] = {"role": turn.role, "content": turn.text}
    if turn.calls:
        calls = json.loads(turn.calls)
        message["tool_calls"] = [{"type": "function", "function": call} for call in calls]
    if turn.reasoning:
        message["reasoning_content"] = message["thinking"] = turn.reasoning
    return message
