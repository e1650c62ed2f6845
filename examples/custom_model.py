"""A model of your own for the built-in trainer. custom_model.toml names it as a factory."""

from torch import Tensor, nn


class ResidualMlp(nn.Module):
    def __init__(self, inputs: int, classes: int, width: int = 32, depth: int = 2) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())
            for _ in range(depth)
        )
        self.last = nn.Linear(width, classes)

    def forward(self, rows: Tensor) -> Tensor:
        hidden = self.first(rows)  # (batch, inputs) -> (batch, width)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden)  # one logit for each class
