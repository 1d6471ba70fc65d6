"""Functions and modules to compile, each with the shapes of its inputs."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    """A transformer block with causal attention."""

    def __init__(self, width=8, heads=2):
        super().__init__()
        self.heads, self.first, self.second = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        parts = self.qkv(self.first(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.second(x))))


def rope(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def in_place(x, y):
    x.mul_(2).add_(y)
    return x.sum(0)


def with_a_break(x):
    y = x.sin() + 1
    torch._dynamo.graph_break()
    return (y * y).sum(1)


def by_device(x):
    return x * 2 if x.is_cuda and x.device.type == "cuda" else x


def adam(weight, mean, square, gradient):
    mean.lerp_(gradient, 0.125)
    square.mul_(0.75).addcmul_(gradient, gradient, value=0.25)
    weight.addcdiv_(mean, square.abs().sqrt() + 0.5, value=-0.25)


def causal(x):
    return x.masked_fill(torch.ones(5, 5, device="cuda").triu(1).bool(), -torch.inf).softmax(1)


ROWS = (3, 11)
FORWARD = {
    "gelu": (lambda x, b: F.gelu(x + b), ROWS, (11,)),
    "swiglu": (lambda x, y: F.silu(x) * y, ROWS, ROWS),
    "softmax": (lambda x: x.softmax(1), ROWS),
    "log softmax": (lambda x: x.log_softmax(0), ROWS),
    "long sum": (lambda x: x.sum(1), (2, 2100)),
    "layer norm": (lambda x, w, b: F.layer_norm(x, [11], w, b), ROWS, (11,), (11,)),
    "rms norm": (lambda x, w: F.rms_norm(x, [11], w, 1e-6), ROWS, (11,)),
    "variance": (lambda x: x.var(1), ROWS),
    "rope": (rope, (3, 8), (8,), (8,)),
    "transpose": (lambda x, y: x.T.contiguous() + y, (5, 9), (9, 5)),
    "linear": (lambda x, w, b: F.linear(x, w, b).relu(), ROWS, (4, 11), (4,)),
    "cumsum": (lambda x: x.cumsum(1), ROWS),
    "argmax": (lambda x: x.argmax(1), ROWS),
    "pad and slice": (lambda x: F.pad(x, (1, 2))[:, ::2].flip(0) + 1, ROWS),
    "pooling": (lambda x: F.max_pool2d(x, 2) + F.avg_pool2d(x, 2), (1, 2, 4, 6)),
    "convolution": (lambda x, w: F.conv2d(x, w).tanh(), (1, 2, 4, 4), (3, 2, 2, 2)),
    "constant": (lambda x: x * torch.tensor(range(33), device="cuda").view(ROWS), ROWS),
    "causal softmax": (causal, (5, 5)),
    "in place": (in_place, ROWS, ROWS),
    "optimiser": (adam, *[(9,)] * 4),
    "graph break": (with_a_break, ROWS),
    "device": (by_device, ROWS),
}
BACKWARD = {
    "swiglu": FORWARD["swiglu"],
    "softmax": FORWARD["softmax"],
    "layer norm": FORWARD["layer norm"],
    "loss": (lambda x, y: F.mse_loss(x.sigmoid(), y), ROWS, ROWS),
    "attention": (lambda q, k, v: F.scaled_dot_product_attention(q + 1, k, v), *[(1, 1, 3, 4)] * 3),
    "transformer block": (Block(4, 1), (1, 2, 4)),
}
