"""Text from a trained language model, piece by piece."""

from collections.abc import Iterator, Sequence

import torch
from torch import nn

from peerd.data.examples import Site
from peerd.data.text.files import Turn
from peerd.data.text.tokenizer import ChatFormat, load_tokenizer
from peerd.errors import PeerdError, printable
from peerd.models.gpt.model import Gpt, Sampling, generate
from peerd.task.language import TextData
from peerd.task.schema import Task


class Writer:
    def __init__(
        self, model: nn.Module, task: Task, site: Site, sampling: Sampling, seed: int | None
    ) -> None:
        if not isinstance(model, Gpt):
            text = isinstance(task.data, TextData)
            fix = (
                "export it, and sample from `peerd.load`'s model" if text else "use `peerd predict`"
            )
            raise PeerdError(f"Task {printable(task.name)} has no built-in GPT; {fix}.")
        self.model, self.sampling = model, sampling
        self.tokenizer = load_tokenizer(task, site.files)
        self.chat = ChatFormat(self.tokenizer)
        self.generator = torch.Generator()
        self.generator.manual_seed(self.generator.seed() if seed is None else seed)

    def continuation(self, text: str) -> Iterator[str]:
        return self.write(self.tokenizer.encode(text) or [self.tokenizer.start])

    def answer(self, turns: Sequence[Turn]) -> Iterator[str]:
        return self.write(self.chat.prompt(turns))

    def write(self, prompt: list[int]) -> Iterator[str]:
        tokens = generate(
            self.model, prompt, self.sampling, stops=self.chat.stops, generator=self.generator
        )
        return self.tokenizer.stream(tokens, after=prompt)
