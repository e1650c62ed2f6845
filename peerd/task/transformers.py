"""The task's [model] table for a model of the transformers library."""

from collections.abc import Iterator, Set
from typing import Any

from peerd.task.data import TableData
from peerd.task.fields import Complaint, unused
from peerd.task.language import FineTune, GptModel, Lora, is_hub_name
from peerd.task.model import NetworkModel


class TransformersModel(
    NetworkModel, frozen=True, kw_only=True, tag="transformers", tag_field="kind"
):
    pretrained: str  # a Hugging Face name or an absolute folder
    fine_tune: FineTune = "full"
    lora: Lora = Lora()
    gradient_checkpointing: bool = False

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if not self.pretrained.startswith("/") and not is_hub_name(self.pretrained):
            yield "pretrained", "must be a Hugging Face name or the absolute path of a folder"
        if self.fine_tune != "lora":
            yield from unused(["lora"], given, 'unless fine_tune is "lora"')
        if self.fine_tune == "last_layer":
            yield from unused(["gradient_checkpointing"], given, "when one block is trained")
        if isinstance(task.data, TableData) and task.data.text is None:
            yield "kind", 'reads a column of texts; name it as text = "..." under [data]'
        if getattr(task.data, "tokenizer", None) is not None:
            yield "pretrained", "comes with its own tokenizer; remove data.tokenizer"


# The kinds that can start from published weights, and can be tuned in part.
TunedModel = GptModel | TransformersModel
