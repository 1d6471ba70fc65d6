"""`tilelang.autotune`, with the config whose turn it is in the place of the fastest."""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

from tilelang.autotuner.tuner import _PASS_CONFIGS_KEY

from warpproof.frontend.languages.host_side import config_in_turn, refusal

_OPTIONS = "pass_configs"


class _Winner:
    """It is picked at each call, since host code may keep it from one run to the next."""

    def __init__(
        self, name: str, configs: list[dict[str, Any]], compile: Callable[..., Any]
    ) -> None:
        self._name, self._configs = name, configs

        @cache
        def kernel(at: int) -> Any:
            settings = dict(configs[at])
            return compile(**{_PASS_CONFIGS_KEY: settings.pop(_OPTIONS, None)}, **settings)

        self._kernel = kernel

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with config_in_turn(self._name, self, self._configs, Exception) as at:
            return self._kernel(at)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise refusal(f"the `{name}` of an autotuned kernel depends on timing")


def search(tuner: Any, *_: object, **__: object) -> SimpleNamespace:
    """For `AutoTuner.run`, as the decorator uses it."""
    if tuner._kernel_parameters is None:
        raise refusal("TileLang's `AutoTuner` is not modelled", "Use `tilelang.autotune`.")
    args, kwargs = tuner._kernel_parameters
    configs = list(
        tuner.configs(*args, **dict(kwargs)) if callable(tuner.configs) else tuner.configs
    )
    given = {*list(tuner._function_parameters)[: len(args)], *dict(kwargs)}
    if given & (configs[0].keys() - {_OPTIONS}):  # the caller has chosen
        return SimpleNamespace(kernel=tuner.jit_compile(), config=None)
    winner = _Winner(tuner.fn.__name__, configs, tuner.jit_compile)
    # The decorator wants a config only to tell a call's tensors from its other arguments.
    return SimpleNamespace(kernel=winner, config=configs[0])
