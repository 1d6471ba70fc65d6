"""Proves host code's Triton launches in bounds, one region of sizes at a time.

Host code and Triton both branch on sizes. So the code runs at some sizes, which gives its launches
as expressions and the conditions under which they are the same. Those are proved, and the solver
then picks sizes that no region covers yet.
"""

from collections.abc import Callable, Sequence
from typing import Any

from warpproof.bounds.integers import Integers
from warpproof.bounds.sizes import Sizes
from warpproof.bounds.solver import Solver, value_in
from warpproof.bounds.terms import TRUE, all_of, at_least
from warpproof.check.context import Context
from warpproof.findings import InputError, Report, Stop
from warpproof.frontend.triton import symbolic_sizes
from warpproof.launch.model import Family
from warpproof.options import Options
from warpproof.result import EverySize, Proved
from warpproof.subjects.bounds import Bounds, conditions_of
from warpproof.subjects.selection import name_of

_MOST_REGIONS = 200


def of_function(function: Callable[..., Any], inputs: Sequence[Any], options: Options) -> Report:
    context = Context(name_of(function), options, options.budget())
    return context.conclude(context.attempt(_Regions(function, inputs, context).cover))


class _Regions:
    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Any], context: Context
    ) -> None:
        self.function, self.inputs = function, symbolic_sizes.described(function, inputs)
        self.requires, self.arch = conditions_of(context.options), context.options.arch
        self.budget, self.record, self.report = context.budget, context.record, context.report
        self.bounds = Bounds(context, skips_empty_grids=True)

    def cover(self) -> Proved:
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
        exceptions = self.bounds.has_assertions, launches, bool(self.record.notes)
        return Proved("in-bounds", EverySize(self.requires, True, (), *exceptions))

    def _prove_region(self, region: symbolic_sizes.Region) -> int:
        if region.refusal:
            self.record.notes[f"The host code refuses some sizes: {region.refusal}"] = None
        launched = 0
        for launch in region.launches:
            self.report.config = launch.config
            self.report.kernels = list(dict.fromkeys([*self.report.kernels, launch.entry.name]))
            family = Family((*self.requires, *region.conditions), launch.arrays, (launch.shaped,))
            launched += self.bounds.prove(
                launch.module, launch.entry, family, launch.shaped, launch.launch
            )
        self.report.config = None
        return launched
