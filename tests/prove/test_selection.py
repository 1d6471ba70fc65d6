"""Each reading of comparison-only code, with the near misses that it must refuse."""

import numpy as np
import pytest
import torch

import warpproof as wp
from warpproof.prove.diagrams import FALSE, TRUE, Diagrams


def compared(reference, candidate, length=14):
    return wp.compare(reference, candidate, torch.empty(length), mode="reals", timeout=20)


def test_diagrams_of_one_function_have_one_number():
    diagrams = Diagrams()
    a, b, c = map(diagrams.node, range(3))
    pairs = [diagrams.join(TRUE, *it) for it in ((a, b), (b, c), (a, c))]
    some = diagrams.join(FALSE, *pairs[:2])
    assert diagrams.join(FALSE, some, pairs[2]) == diagrams.at_least(2, range(3)) != some


def bubbled(x, passes):
    values = list(x)
    for start in range(passes):
        for at in range(start % 2, len(x) - 1, 2):
            pair = values[at : at + 2]
            values[at : at + 2] = torch.minimum(*pair), torch.maximum(*pair)
    return torch.stack(values)


@pytest.mark.parametrize(("passes", "verdict"), [(14, "equivalent"), (13, "different")])
def test_two_sorting_networks(passes, verdict):
    assert compared(lambda x: x.sort().values, lambda x: bubbled(x, passes)).verdict == verdict


def scanned(x, beats, order):
    best, where = x[order[0]], torch.tensor(order[0])
    for at in order[1:]:
        wins = beats(x[at], best, where > at)
        best, where = x[at].where(wins, best), torch.where(wins, at, where)
    return where


SHUFFLED = np.random.default_rng(0).permutation(14).tolist()


@pytest.mark.parametrize(
    ("beats", "order", "verdict"),
    [
        (lambda own, best, _: own > best, range(14), "equivalent"),
        (lambda own, best, _: own >= best, range(14), "different"),
        (lambda own, best, _: own >= best, range(13, -1, -1), "equivalent"),
        (lambda own, best, _: own > best, range(13), "different"),
        (
            lambda own, best, is_lower: (own > best) | (own == best) & is_lower,
            SHUFFLED,
            "equivalent",
        ),
        (lambda own, best, _: own > best, SHUFFLED, "different"),
        (lambda own, best, _: own < best, range(14), "different"),
    ],
)
def test_an_argmax_with_its_ties(beats, order, verdict):
    assert compared(lambda x: x.argmax(), lambda x: scanned(x, beats, order)).verdict == verdict


def repeated(x, first=torch.amin, by_value=False, floor=-torch.inf, weights=None):
    at, rows = torch.arange(len(x)), []
    for _ in range(3):
        best = x.amax()
        where = first(torch.where(x == best, at, len(x) if first is torch.amin else -1))
        weight = best if weights is None else torch.where(at == where, weights, 0).sum()
        rows.append((weight, where))
        x = torch.where(x == best if by_value else at == where, floor, x)
    return tuple(map(torch.stack, zip(*rows)))


def stable_top(x):
    return tuple(it[:3] for it in x.sort(descending=True, stable=True))


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({}, "equivalent"),
        ({"first": torch.amax}, "different"),
        ({"by_value": True}, "different"),
        ({"floor": 0.0}, "different"),
    ],
)
def test_repeated_maxima(options, verdict):
    assert compared(stable_top, lambda x: repeated(x, **options), 9).verdict == verdict


@pytest.mark.parametrize(("shift", "verdict"), [(0, "equivalent"), (1, "different")])
def test_weights_at_the_winners(shift, verdict):
    def reference(x):
        return (x * x)[stable_top(x)[1]]

    def candidate(x):
        return repeated(x, weights=(x * x).roll(shift))[0]

    assert compared(reference, candidate, 9).verdict == verdict


def test_ties_that_pytorch_leaves_open_are_no_fault():
    report = compared(lambda x: x.topk(3).indices, lambda x: repeated(x, torch.amax)[1], 4)
    assert report.verdict == "unknown" and "tie" in report.summary


VALUES = torch.tensor([[3.0, 1, 3, -2, 1], [0, 0, 7, 0, -1]])
EDGES, PLACES = torch.tensor([0.0, 1, 1, 5]), torch.tensor([[0, 0, 2, 2, 2], [1, 4, 4, 0, 1]])


@pytest.mark.parametrize(
    "operator",
    [
        lambda x: x.sort(stable=True),
        lambda x: x.sort(dim=0, descending=True, stable=True),
        lambda x: x.topk(3, largest=False).values,
        lambda x: x.kthvalue(2).values,
        lambda x: x.median(),
        lambda x: x.cummax(1),
        lambda x: x.cummin(0),
        lambda x: torch.searchsorted(EDGES, x),
        lambda x: torch.bucketize(x, EDGES, right=True),
        lambda x: PLACES[0].bincount(x[0], minlength=4),
        lambda x: x.repeat_interleave(PLACES[0], 1),
        *(
            lambda x, how=how, own=own: x.scatter_reduce(1, PLACES, x + 1, how, include_self=own)
            for how in ("sum", "mean", "amax", "prod")
            for own in (True, False)
        ),
    ],
)
def test_an_operator_gives_pytorchs_values(operator):
    """The audit runs the real operator, here on values with ties."""

    def tied(x):
        return operator((x * 2).floor())

    report = wp.compare(tied, tied, VALUES, mode="reals")
    assert (report.verdict, report.coverage.is_reference_run) == ("equivalent", True), report
