"""Operators' slices agree with PyTorch, and each tile of a class is its representative shifted."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support.classes import by_classes
from warpproof.exec.classes.partition import Group
from warpproof.exec.classes.shifts import Conditions, Index
from warpproof.graph.refs import INDEX_MASK, is_input, is_node
from warpproof.graph.traversal import walk
from warpproof.tiles import cover
from warpproof.tiles.demand import Plan
from warpproof.tiles.nodes import Counting


def overlaid(x):
    y = x * 2
    y[1:, ::2] = x[:-1, 1::2] + 1
    y[2, 3] = 5
    return y


CUBE, IMAGES, FILTERS = (3, 4, 6), (2, 4, 7, 6), (6, 2, 3, 2)
CASES = {
    "broadcast": (lambda x, b: (x * b[:, None]).relu(), CUBE, (4,)),
    "permuted": (lambda x: x.permute(2, 0, 1).exp().contiguous().view(9, 8), CUBE),
    "neighbours": (lambda x: x[..., 1:] - x[..., :-1], CUBE),
    "own transpose": (lambda x: x @ x.T + x.T @ x, (4, 4)),
    "softmax": (lambda x: x.softmax(1), CUBE),
    "sum": (lambda x: x.sum((0, 2), keepdim=True) + x.amax(), CUBE),
    "argmax": (lambda x: x.max(1)[0] + x.argmax(1), CUBE),
    "scan": (lambda x: x.flip(1).cumsum(-2), CUBE),
    "layer norm": (lambda x, w: F.layer_norm(x, (6,), w), CUBE, (6,)),
    "group norm": (lambda x: F.group_norm(x, 2), (2, 4, 3)),
    "linear": (F.linear, CUBE, (5, 6), (5,)),
    "stack": (torch.matmul, CUBE, (3, 6, 2)),
    "convolution": (
        lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 2), (1, 2), 2),
        IMAGES,
        FILTERS,
        (6,),
    ),
    "depthwise": (lambda x, w: F.conv1d(x, w, groups=4), CUBE, (4, 1, 3)),
    "transposed": (
        lambda x, w: F.conv_transpose2d(x, w, None, (2, 3), 1, 1, 2, (2, 1)),
        (1, 6, 3, 3),
        FILTERS,
    ),
    "max pool": (lambda x: F.max_pool2d(x, (3, 2), 2, 1, ceil_mode=True), IMAGES),
    "pool indices": (lambda x: F.max_pool2d(x, 2, return_indices=True)[1], IMAGES),
    "average": (lambda x: F.avg_pool2d(x, 3, 2, 1, True), IMAGES),
    "average inside": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), IMAGES),
    "adaptive": (lambda x: F.adaptive_avg_pool2d(x, (3, 4)), IMAGES),
    "resized": (lambda x: F.interpolate(x, scale_factor=2), (1, 2, 2, 3)),
    "overlay": (overlaid, (4, 6)),
    "cat": (lambda x, y: torch.cat([x, y, -x], 1), CUBE, (3, 2, 6)),
    "pad": (lambda x: F.pad(x, (1, 2, -1, 1), value=3.0).roll(2, 1), CUBE),
    "constants": (lambda x: x.tril() * torch.arange(6) + x.repeat(1, 2)[:, 3:9], (5, 6)),
    "attention": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True),
        (2, 3, 4),
        (2, 3, 4),
    ),
}


def outline(graph, refs, shifts):
    """What some values compute, with their inputs shifted."""
    order = walk(graph.parts, refs.tolist())[0]
    names = {ref: f"#{at}" for at, (ref, _, _) in enumerate(order)}

    def name(ref):
        return (
            ref + shifts[ref & ~INDEX_MASK]
            if is_input(ref)
            else names[ref]
            if is_node(ref)
            else ref
        )

    return [(op, *map(name, own)) for _, op, own in order] + list(map(name, refs.tolist()))


@pytest.mark.parametrize("tile", [1, 5])
@pytest.mark.parametrize("case", CASES)
def test_an_operator(case, tile, monkeypatch):
    function, *shapes = CASES[case]
    build, sizes = cover.Cover._build, []

    def checked(self, tiles, group, conditions):
        def plan(conditions):
            shift = conditions.of_members("start", lambda members: tiles.starts[members])
            cells = view.layout.cells(
                Index(tiles.pattern + tiles.starts[conditions.representative], shift, conditions)
            )
            (made := Plan(record, [(view.node, cells)])).run()
            return made, made.read(view.node, cells.values)

        record, view = self._record, self._views[0]
        made, refs = plan(own := Conditions(conditions.representative, record.budget))
        members = Group(0, len(tiles.starts), 0).take(own)
        leaves = {
            it.first: own.values(at.shift, members)
            for it, at in made.leaves.items()
            if isinstance(it, Counting)
        }
        for at in {0, len(members) // 2, len(members) - 1}:
            theirs = plan(Conditions(members.item(at), record.budget))[1]
            shifts = {first: it.item(at) for first, it in leaves.items()}
            assert outline(record.graph, theirs, dict.fromkeys(shifts, 0)) == outline(
                record.graph, refs, shifts
            )
        sizes.append(len(members))
        build(self, tiles, group, conditions)

    def tiles(shape, _):
        whole, rest = divmod(size := int(np.prod(shape)), tile)
        found = [cover.Tiles(np.arange(tile), np.arange(whole) * tile)]
        return found + [cover.Tiles(np.arange(rest), np.array([size - rest]))] * bool(rest)

    monkeypatch.setattr(cover.Cover, "_build", checked)
    monkeypatch.setattr(cover, "_even_tiles", tiles)
    report = by_classes([function, function], *map(torch.empty, shapes))
    assert report.verdict == "equivalent", report.summary
    assert report.coverage.is_reference_run
    assert report.elements_checked == function(*map(torch.ones, shapes)).numel()
    assert max(sizes) > 1 or tile > 1 or case in ("own transpose", "sum", "resized", "constants")
