"""The task's [data] and [model] tables for language models."""

from peerd.task.fields import Count, Fraction, Section


class TextData(Section, frozen=True, kw_only=True, tag="text", tag_field="kind"):
    tokenizer: str = "bytes"
    context_length: Count = 128
    validation_split: Fraction = 0.01


class GptModel(Section, frozen=True, kw_only=True, tag="gpt", tag_field="kind"):
    preset: str = "gpt-nano"
    dropout: Fraction = 0.0
