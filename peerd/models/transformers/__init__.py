"""Published models, through the transformers and peft libraries."""
