"""How a conversation is laid out in tokens, for training and for generation alike."""

from collections.abc import Sequence

import numpy as np

from peerd.data.text.records import Turn
from peerd.data.text.tokenizer import Tokenizer, Tokens
from peerd.data.text.vocabulary import TURN_TOKENS


class ChatFormat:
    """Turn tokens where the vocabulary has them, and words where it has not.

    Adding tokens to a pretrained vocabulary would need new embedding rows, which stay
    meaningless under LoRA or last-layer tuning, since those freeze the embedding.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.opening: dict[str, list[int]] = {}
        self.closing: dict[str, list[int]] = {}
        for role, names in TURN_TOKENS.items():
            opening, closing = (tokenizer.special([name]) for name in names)
            if opening is not None and closing is not None:
                self.opening[role], self.closing[role] = [opening], [closing]
            else:
                self.opening[role] = tokenizer.encode(f"{role.title()}:\n")
                answers = role == "assistant"
                self.closing[role] = [tokenizer.end] if answers else tokenizer.encode("\n")
        self.stops = {tokenizer.end, *self.closing["assistant"]}

    def marked(self, turns: Sequence[Turn], texts: Sequence[Tokens]) -> Tokens:
        """The conversation's tokens, with those that the loss leaves out stored as ~token."""
        parts = [~np.array([self.tokenizer.start], np.int32)]
        for turn, text in zip(turns, texts, strict=True):
            body = np.concatenate([text, self.closing[turn.role]], dtype=np.int32, casting="unsafe")
            parts += [~np.array(self.opening[turn.role], np.int32)]
            parts += [body if turn.role == "assistant" and turn.text else ~body]
        return np.concatenate(parts)

    def prompt(self, turns: Sequence[Turn]) -> list[int]:
        """The tokens after which the assistant's next answer begins."""
        marked = self.marked(turns, self.tokenizer.encode_all([turn.text for turn in turns]))
        return [int(token) for token in unmarked(marked)] + self.opening["assistant"]


def unmarked(tokens: Tokens) -> Tokens:
    return np.maximum(tokens, ~tokens)
