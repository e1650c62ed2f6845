"""Tiny random models in the layout of the Hugging Face hub, and tasks that tune them."""

import torch
from tokenizers import processors

from peerd.data.examples import Site
from peerd.data.task_files import attachments, write_files
from peerd.data.text.tokenizer import bytes_backend
from peerd.task.parse import parse_task

# As in Qwen 3, only the last answer gets an opening of its own.
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if loop.last and m.role == 'assistant' %}~{% endif %}{{ m.content | trim }}<|/user|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n~{% endif %}"
)
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 272}
TEXT = 'kind = "text"\ncontext_length = 48'
TABLE = (
    'kind = "table"\ntext = "note"\nlabel = "mood"\nclasses = ["low", "high"]\ncontext_length = 12'
)
LORA = 'fine_tune = "lora"'


def save_model(folder, kind="llama", template=TEMPLATE, seed=0, **saving):
    import transformers

    backend, extra = bytes_backend(), {"intermediate_size": 32, "max_position_embeddings": 64}
    named = {"bos_token": "<|start|>", "eos_token": "<|end|>"}
    auto = transformers.AutoModelForCausalLM
    if kind == "bert":
        auto, named = transformers.AutoModelForMaskedLM, {"pad_token": "<|padding|>"}
        backend.post_processor = processors.TemplateProcessing(
            "<|start|> $A <|end|>", special_tokens=[("<|start|>", 256), ("<|end|>", 257)]
        )
    ends = {"bos_token_id": 256, "eos_token_id": 257, "tie_word_embeddings": True}
    config = transformers.AutoConfig.for_model(
        kind, initializer_range=0.2, **SIZES, **extra, **ends
    )
    torch.manual_seed(seed)
    auto.from_config(config).bfloat16().save_pretrained(folder, **saving)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **named)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


def tuning_text(source, data=TEXT, model="", training="", rounds=2, scheme="local"):
    return (
        f'name = "tuning"\nscheme = "{scheme}"\n[data]\n{data}\n'
        f'[model]\nkind = "transformers"\npretrained = "{source}"\n{model}\n'
        f"[training]\nrounds = {rounds}\nround_steps = 6\nbatch_size = 4\nlearning_rate = 0.01\n"
        f"{training}\n"
    )


def pinned(scratch, source, *args, **kwargs):
    """A task, and a site that has what the owner attached to it."""
    task = parse_task(tuning_text(source, *args, **kwargs), "task.toml")
    (folder := scratch / "attached").mkdir(exist_ok=True)
    files = write_files(attachments(task, scratch, None, None), folder)
    return task, Site(files, allowed_models=[str(source)])


def write_moods(path, rows=40):
    """Texts of several lengths, whose letters give their class away."""
    notes = [("ab"[i % 2] * (2 + i % 13), ("low", "high")[i % 2]) for i in range(rows)]
    path.write_text(
        "note,mood\n" + "".join(f'"{note}, {i}",{mood}\n' for i, (note, mood) in enumerate(notes))
    )
    return path
