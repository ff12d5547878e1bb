"""Encoders as users write them."""

import torch
from torch import nn


class Mixed(nn.Module):
    """Of a vector: layers that K-FAC knows, used oddly, beside layers that it does not know, and a frozen one."""

    def __init__(self, shape, width=8):
        super().__init__()
        self.positions = nn.Parameter(torch.randn(shape[0], width))
        self.lift, self.twice, self.unused = nn.Linear(1, width), nn.Linear(width, width), nn.Linear(2, 2)
        self.frozen = nn.Linear(width, width).requires_grad_(False)
        self.norm, self.batch_norm, self.dropout = nn.LayerNorm(width), nn.BatchNorm1d(shape[0]), nn.Dropout(0.5)

    def forward(self, observations):
        tokens = self.norm(self.lift(self.batch_norm(observations)[..., None]) + self.positions)
        return self.dropout(self.frozen(self.twice(self.twice(tokens).tanh()))).tanh()


class Flatten(nn.Module):
    """Of any observation."""

    def __init__(self, shapes):
        super().__init__()
        self.shapes = shapes

    def forward(self, observations):
        parts = observations.values() if isinstance(observations, dict) else [observations]
        return torch.cat([part.view(part.shape[0], -1)[:, :50] for part in parts], dim=1)


class Attending(nn.Module):
    """Of a vector, whose numbers are its tokens."""

    def __init__(self, shape):
        super().__init__()
        self.lift, self.recur = nn.Linear(1, 8), nn.LSTM(8, 8, batch_first=True)
        self.attend = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, observations):
        return self.recur(self.attend(self.lift(observations[..., None])))[0]
