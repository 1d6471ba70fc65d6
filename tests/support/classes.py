"""Checks small functions in one way only: by classes, or with every element built."""

from warpproof.check import driver
from warpproof.frontend.torch.gradients import Layout
from warpproof.frontend.torch.tuning import Tuning
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.subjects.by_classes import ByClasses
from warpproof.subjects.traced import Task, Traced


def _check(way, functions, examples, options):
    layout = Layout.CONTIGUOUS if options.get("backward") else None
    variant = way(Task("test", list(functions), list(examples)), Tuning(), layout)
    options = Options(**{"arch": "sm_90a", "mode": "reals"} | options)
    return driver.check_variant(variant, options, Budget(600))


def by_classes(functions, *examples, **options):
    return _check(ByClasses, functions, examples, options)


def whole(functions, *examples, **options):
    return _check(Traced, functions, examples, options)
