import itertools

import pytest
import torch

import warpproof as wp


@pytest.fixture
def cuda(tmp_path):
    """Gives the kernel `k` of some source, after each replacement of one text by another."""
    numbers = itertools.count()

    def kernel(source, *edits, name="k", **options):
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        (path := tmp_path / f"kernel{next(numbers)}.cu").write_text(source)
        return wp.kernel(path, name, **options)

    return kernel


def zeros(count, dtype=torch.float32):
    return torch.zeros(count, dtype=dtype, device="cuda")


def counters(count=1):
    return zeros(count, torch.int32)
