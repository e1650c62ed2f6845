"""Text from a trained language model, piece by piece."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import nn

from peerd.data.examples import Site
from peerd.data.text.conversations import BadRecord, Turn
from peerd.data.text.tokenizer import load_tokenizer
from peerd.errors import PeerdError, printable
from peerd.models.gpt.model import Gpt, Sampling, generate
from peerd.models.transformers.networks import CausalModel
from peerd.task.language import TextData
from peerd.task.schema import Task

GENERATORS: dict[type, Callable[..., Iterator[int]]] = {
    Gpt: generate,
    CausalModel: CausalModel.generate,
}


class Writer:
    def __init__(
        self, model: nn.Module, task: Task, site: Site, sampling: Sampling, seed: int | None
    ) -> None:
        if type(model) not in GENERATORS:
            text = isinstance(task.data, TextData)
            fix = (
                "export it, and sample from `peerd.load`'s model" if text else "use `peerd predict`"
            )
            raise PeerdError(f"Task {printable(task.name)} has no built-in GPT; {fix}.")
        self.model, self.sampling = model, sampling
        self.tokenizer = load_tokenizer(task, site.files, folders=site.model_folders)
        self.chat = self.tokenizer.chat_format()
        self.generator = torch.Generator()
        self.generator.manual_seed(self.generator.seed() if seed is None else seed)

    def continuation(self, text: str) -> Iterator[str]:
        return self.write(self.tokenizer.opening(text))

    def answer(self, turns: Sequence[Turn]) -> Iterator[str]:
        try:
            return self.write(self.chat.prompt(turns))
        except BadRecord as error:
            raise PeerdError(f"Cannot ask this: {error}.") from None

    def write(self, prompt: list[int]) -> Iterator[str]:
        tokens = GENERATORS[type(self.model)](
            self.model, prompt, self.sampling, stops=self.chat.stops, generator=self.generator
        )
        return self.tokenizer.stream(tokens, after=prompt)
