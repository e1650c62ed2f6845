"""The worker's side: training, evaluation and results. May import torch."""
