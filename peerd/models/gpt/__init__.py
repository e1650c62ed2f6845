"""GPT: the model, its pretrained weights, fine-tuning, sampling and export."""
