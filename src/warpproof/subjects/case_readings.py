"""Reads the form of all that a case's candidate computes."""

from msgspec.structs import replace

from warpproof.bits.forms import Form, Forms, digest, named
from warpproof.check import bitwise
from warpproof.check.outputs import element_type, read_output, storage_of
from warpproof.exec.run import Side
from warpproof.exec.setup.inputs import Inputs
from warpproof.findings import Report, Stop
from warpproof.ir.types import PRED
from warpproof.launch.model import Case
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.subjects.cases import CaseCheck, Role
from warpproof.subjects.kernels import Kernels


class _Reader(CaseCheck):
    form: Form

    def _run_side(self, role: Role, inputs: Inputs | None = None) -> Side:
        side, terms = super()._run_side(role, inputs), self.prover.terms
        bitwise.require_repeatable(self.record)
        forms = Forms(terms, self.budget, self.targets[0], {})
        given = [(it.name, it.spelling) for it in self.case.arrays if it.kind in ("in", "inout")]
        parts = [named(repr(sorted(given))), *([self.form] if self.call else [])]
        for array in sorted(self._compared(side), key=lambda array: array.name):
            indices = storage_of(side, array.name).written_elements()
            output = read_output(side, array, indices)
            if not output.is_known.all():
                raise Stop("unknown", f"not all of `{array.name}` is known, so it has no class")
            parts += [named(f"{array.name} {array.spelling}"), digest(indices.tobytes())]
            parts += [forms.of_all(output.values, element_type(terms, array, output.values))]
            parts += [forms.of_all(output.unwritten, PRED)]
        self.form = digest(*parts)
        bitwise.state_scope(self.record, [forms])
        return side


def case_form(case: Case, kernels: Kernels, budget: Budget) -> tuple[Form | None, Report]:
    alone = replace(case, reference=(), expect=None, blocks="all")
    report = (reader := _Reader(alone, Options(mode="bits"), budget)).run(kernels)
    return reader.form if report.verdict == "clean" else None, report
