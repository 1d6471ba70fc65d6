"""Proves host code's Triton launches in bounds, one region of sizes at a time.

Host code and Triton both branch on sizes. So the code runs at some sizes, which gives its launches
as expressions and the conditions under which they are the same. Those are proved, and the solver
then picks sizes that no region covers yet.
"""

from collections.abc import Callable, Sequence
from typing import Any

from warpproof.api.bounding import BoundsCheck
from warpproof.bounds.integers import Integers
from warpproof.bounds.sizes import Sizes
from warpproof.bounds.solver import Solver, value_in
from warpproof.bounds.terms import TRUE, all_of, at_least
from warpproof.findings import InputError, Report, Stop, Verdict, count
from warpproof.frontend.triton import symbolic_sizes
from warpproof.launch.model import Family
from warpproof.runtime.budget import Budget

_MOST_REGIONS = 200


class HostBounds(BoundsCheck):
    skips_empty_grids = True

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Any],
        requires: tuple[str, ...],
        arch: str,
        budget: Budget,
    ) -> None:
        super().__init__(getattr(function, "__name__", type(function).__name__), budget)
        self.function, self.requires, self.arch = function, requires, arch
        self.inputs = symbolic_sizes.described(function, inputs)

    def run(self) -> Report:
        return self.conclude(self._cover)

    def _cover(self) -> tuple[Verdict, str]:
        sizes = Sizes(Integers())
        allowed = sizes.require(self.requires)
        extents, numbers = symbolic_sizes.expressions_in(self.inputs)
        allowed &= all_of(at_least(sizes.term(it), 0) for it in extents)
        for number in numbers:
            sizes.term(number)
        solver, left, launches = Solver(self.budget, allowed), TRUE, 0
        solver.require_nonzero(sizes.divisors)
        atoms = [atom for it in sizes.names.values() for atom in it.atoms]
        for _ in range(_MOST_REGIONS):
            self.budget.stage = lambda: "looking for sizes that are not covered yet"
            if (model := solver.model(left)) is False:
                break
            if model is True:
                raise Stop("unknown", "whether all sizes have been covered could not be decided")
            model = solver.smallest(left, model, atoms)
            hints = {name: value_in(it, model) for name, it in sizes.names.items()}
            region = symbolic_sizes.traced(self.function, self.inputs, hints, self.arch)
            launches += self._prove_region(region)
            left &= ~all_of(map(sizes.condition, region.conditions))
        else:
            message = f"the code treats more than {_MOST_REGIONS} sets of sizes differently"
            raise Stop(
                "unknown", message, advice=f"The last was: {' and '.join(region.conditions)}"
            )
        if left is TRUE and model is False and not launches:
            raise InputError("the conditions contradict each other")
        if not launches:
            raise InputError(
                " ".join(["no size launches a Triton kernel.", *self.record.notes][:2])
            )
        self.record.assume("PyTorch's own operators stay in bounds")
        self.record.assume("the inputs are contiguous")

        scope = " and the host code accepts the sizes" * bool(self.record.notes)
        return (
            "in-bounds",
            f"{self.claim(self.requires)}{scope}, in {count(launches, 'specialisation')}",
        )

    def _prove_region(self, region: symbolic_sizes.Region) -> int:
        if region.refusal:
            self.record.notes[f"The host code refuses some sizes: {region.refusal}"] = None
        launched = 0
        for launch in region.launches:
            self.report.config = launch.config
            self.report.kernels = list(dict.fromkeys([*self.report.kernels, launch.entry.name]))
            family = Family((*self.requires, *region.conditions), launch.arrays, (launch.shaped,))
            launched += self.prove(
                launch.module, launch.entry, family, launch.shaped, launch.launch
            )
        self.report.config = None
        return launched
