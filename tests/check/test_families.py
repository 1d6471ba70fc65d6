"""One-line faults in an optimised kernel of each family are found."""

import pytest

import warpproof
from tests.support import KERNELS

# The elements of the output, and the grid and block of the reference and of the optimised kernel.
FAMILIES = {
    "reduction": (1, (1, 1), (1, 128)),
    "matmul": (1024, (32, 32), (4, 256)),
    "attention": (256, (32, 8), (1, 256)),
    "causal": (256, (32, 8), (1, 256)),
    "convolution": (256, (16, 16), (2, 128)),
}


def check(family, fault):
    elements, (grid, block), (grid2, block2) = FAMILIES[family]
    return warpproof.compare(
        *[KERNELS / "families.ptx"] * 2,
        kernel1=f"{family}_reference",
        kernel2=f"{family}_{fault}",
        grid=grid,
        block=block,
        grid2=grid2,
        block2=block2,
        arrays=[*(f"{name}=f32[1024]:in" for name in "abc"), f"y=f32[{elements}]:out"],
        params=["ptr:a", "ptr:b", "ptr:c", "ptr:y"],
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_every_element_of_the_right_kernel_is_proved(family):
    report = check(family, "NONE")
    assert report.verdict == "equivalent"
    assert report.elements_checked == report.elements_total == FAMILIES[family][0]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_dropped_barrier_is_a_race(family):
    report = check(family, "BARRIER")
    assert (report.verdict, report.side) == ("race", "candidate")
    assert [event.location.source_file for event in report.finding.events] == ["families.cu"] * 2


@pytest.mark.parametrize("fault", ["ADDEND", "INDEX", "CONSTANT"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_wrong_value_has_a_witness(family, fault):
    report = check(family, fault)
    assert report.verdict == "different"
    assert report.witness.reference != report.witness.candidate


def test_a_witness_gives_both_true_values():
    witness = check("reduction", "ADDEND").witness
    values = witness.inputs["a"]
    assert witness.reference == sum(values.values()) / 256
    assert witness.candidate == witness.reference - values[77 + 128] / 256
