"""Turns the text of a PyTorch expression into a function of example tensors."""

import re

import torch

import warpproof

F = torch.nn.functional


def inputs():
    generator = torch.Generator().manual_seed(0)
    shapes = {"x": (3, 4), "y": (3, 4), "w": (4, 4), "v": (4,), "s": (), "e": (0, 4)}
    shapes |= {"line": (2, 4, 5), "image": (2, 4, 5, 4), "volume": (1, 2, 3, 4, 3)}
    shapes |= {"k1": (4, 2, 3), "k2": (4, 2, 2, 3), "k3": (2, 2, 2, 2, 2), "q": (1, 4, 3, 2)}
    made = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return made | {
        "p": torch.rand(3, 4, generator=generator) * 0.9 + 0.05,
        "half": made["x"].half(),
        "brain": made["y"].bfloat16(),
        "double": made["y"].double(),
        "tied": torch.tensor([[1.0, 3, 3, 1], [2, 2, 2, 2], [-1, -1, -4, -4]]),
        "i": torch.tensor([-7, 7, -8, 0], dtype=torch.int32),
        "j": torch.tensor([2, -2, -3, 5]),
        "far": torch.tensor([1 << 32, 3, -1, 64]),
        "byte": torch.tensor([-128, 127, -127, 5], dtype=torch.int8),
        "u": torch.tensor([0, 200, 255, 3], dtype=torch.uint8),
        "m": torch.tensor([True, False, True, False]),
        "n": torch.tensor([True, True, False, False]),
    }


def assigned(target, key, value):
    target[key] = value
    return target


INPUTS = inputs()
ATTENTION = torch.nn.MultiheadAttention(4, 2, batch_first=True).requires_grad_(False)
NAMES = {name: getattr(it, name) for it in (F, torch) for name in dir(it) if name[0] != "_"}
NAMES |= {"F": F, "torch": torch, "assigned": assigned, "attend": ATTENTION}
NAMES |= {"recur": torch.nn.LSTM(4, 2).requires_grad_(False)}
NAMES |= {"sdpa": lambda *operands, **options: F.scaled_dot_product_attention(*operands, **options)}
NAMES |= {"at": torch.tensor([2, 0, 2]), "grid": torch.tensor([[3, 0], [1, 2], [0, 3]])}


def function_of(text, **more):
    """A function of the inputs that the text names. It may also use the names in `more`."""
    names = [name for name in INPUTS if re.search(rf"(?<![\w.'])\b{name}\b(?!=)", text)]
    function = eval(f"lambda {', '.join(names)}: ({text})", NAMES | more)
    return function, [INPUTS[name] for name in names]


def table(text):
    return [it.strip() for it in re.split(r"[;\n]", text) if it.strip()]


def verdict(reference, candidate, *examples, **options):
    examples = examples or [torch.zeros(4)]
    return warpproof.compare(reference, candidate, *examples, timeout=60, **options)
