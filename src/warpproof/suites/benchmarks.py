"""Triton's timing helpers, which mean nothing on a simulator and would take hours."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import Any

from warpproof.frontend.torch.patches import patched


def left_out(notes: dict[str, None]) -> AbstractContextManager[None]:
    """What `do_bench` would time runs once, and a `perf_report` does not run."""
    if not find_spec("triton"):
        return nullcontext()
    from triton import testing

    def once(
        function: Callable[[], object], *_: object, quantiles: Any = None, **__: object
    ) -> Any:
        notes["Times are made up: `do_bench` calls its function once, and gives 1 ms."] = None
        function()
        return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0

    def nothing(*_: object, **__: object) -> None:
        notes["A `perf_report` was left out."] = None

    timers = ((testing, name, once) for name in ("do_bench", "do_bench_cudagraph"))
    return patched(*timers, (testing.Mark, "run", nothing))
