"""How the random tests use Hypothesis. WARPPROOF_ROUNDS=N gives each N times as many examples.

A test that asserts a share of its verdicts puts `given` on an inner function, and counts outside.
"""

import os
from functools import wraps

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

# Hypothesis mixes in constants from whatever source is imported. The examples would then change
# with the choice of tests, and with every edit of the source. No setting turns that off.
providers.is_local_module_file = lambda path: False

_USUAL, ROUNDS = 100, int(os.environ.get("WARPPROOF_ROUNDS", "1"))
settings.register_profile(
    "seeded",
    max_examples=_USUAL,
    derandomize=True,
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "soak",
    settings.get_profile("seeded"),
    max_examples=_USUAL * ROUNDS,
)
PROFILE = "soak" if "WARPPROOF_ROUNDS" in os.environ else "seeded"
settings.load_profile(PROFILE)

# For a generator whose own odds matter, or that builds a graph as it draws. It does not shrink.
RANDOMS = st.randoms(use_true_random=True)


def examples(count):
    """Settings for this many examples, which the profile scales."""
    return settings(max_examples=count * settings.default.max_examples // _USUAL)


def once_each(check):
    """Skips the cases that have passed. Different draws often make the same case."""
    passed = set()

    @wraps(check)
    def checked(**case):
        if repr(case) not in passed:
            check(**case)
            passed.add(repr(case))

    return checked


def chance(tenths):
    """True so many times in ten. It shrinks to false."""
    return st.sampled_from([False] * (10 - tenths) + [True] * tenths)


def either(*strategies):
    """Each as often as it is listed, whereas `one_of` merges repeats and nested choices."""
    return st.sampled_from(strategies).flatmap(lambda strategy: strategy)
