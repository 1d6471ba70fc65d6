"""A case as a subject. A large one goes by classes first, any other once it proves too large."""

import math

from warpproof.check.subject import Check
from warpproof.findings import NO_ANSWER, Report, TooLarge
from warpproof.launch.model import Case
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.subjects.kernels import Kernels
from warpproof.subjects.launches import CaseLaunches

_MOST_ELEMENTS_BUILT, _MOST_BLOCKS_RUN = 1 << 21, 16


class CaseSubject:
    def __init__(self, case: Case, kernels: Kernels, options: Options, budget: Budget) -> None:
        self.case, self.kernels, self.options, self.budget = case, kernels, options, budget

    def explore(self, check: Check) -> Report:
        case = self.case
        blocks = max(math.prod(it.grid) for it in (*case.reference, *case.candidate))
        may_use_classes = case.blocks == "all" and blocks > _MOST_BLOCKS_RUN
        is_large = sum(it.length for it in case.arrays) > _MOST_ELEMENTS_BUILT
        first = None
        if may_use_classes and is_large and not self.options.wants_every_element:
            first = self._by_classes(check)
            if first.status != NO_ANSWER or self.budget.remaining <= 0:
                return first
        report = check(CaseLaunches(case, self.kernels))
        is_too_large = isinstance(report.finding, TooLarge)
        if may_use_classes and is_too_large and not first:
            first = self._by_classes(check)
        is_spent = is_too_large or (report.status == NO_ANSWER and self.budget.has_run_out)
        says_more = first and (first.status != NO_ANSWER or first.reach)
        return first if first and is_spent and says_more else report

    def _by_classes(self, check: Check) -> Report:
        from warpproof.subjects.case_classes import CaseByClasses

        return check(CaseByClasses(self.case, self.kernels))
