"""GPT: the model, its pretrained weights, fine-tuning, sampling and export."""

from peerd.models.gpt.build import build_gpt
from peerd.models.gpt.export import export_gpt

__all__ = ["build_gpt", "export_gpt"]
