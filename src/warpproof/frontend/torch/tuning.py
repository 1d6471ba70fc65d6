"""Picks autotune configs, run after run, until every combination that can matter is checked.

A *site* is an autotuned kernel with one value of its key, and its *base* is its first config that
can launch. A config is *interchangeable* if it is proved to leave what the base would have left,
and host code does not look at the choice. Later sites cannot tell such configs apart, so they step
through theirs at the same time. Each other config of a site is run with all of those.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator

from msgspec import Struct

Site = Hashable
Picks = dict[Site, int]


class Effect(Struct, frozen=True):
    """What a launch does to its arrays, as far as launching it again could show."""

    writes: frozenset[tuple[str, bytes]]
    """Each array that it writes, with a digest of which elements."""
    rereads: bool
    """Whether it reads an array that it writes."""


class _Run(Struct):
    picks: Picks
    aim: tuple[Site, int] | None
    """What it was planned for, which it may not have reached."""


class Tuning:
    def __init__(self, is_thorough: bool = False) -> None:
        """Unless it is thorough, each config runs once, as it would when it is already chosen."""
        self.is_thorough = is_thorough
        self._labels: dict[Site, list[str]] = {}
        self._unusable: set[tuple[Site, int]] = set()
        self._distinct: set[tuple[Site, int]] = set()
        """The configs that are not interchangeable."""
        self._earlier: dict[Site, dict[Site, None]] = defaultdict(dict)
        """For each site, the others that may launch before it."""
        self._effects: dict[Site, dict[int, tuple[Effect, ...]]] = defaultdict(dict)
        self._hooked: set[Site] = set()
        self._runs: list[_Run] = []
        self._to_time: list[Picks] | None = None
        self._wanted: Picks = {}
        self._aim: tuple[Site, int] | None = None
        self.forms: dict[bytes, str | None] = {}
        """Where bits are compared: what the runs so far computed, each with its first config."""
        self.unsearched: dict[str, None] = {}
        """The kernels that ran with their default config, where a GPU would search for one."""
        self.start()

    def start(self) -> None:
        self._picks: Picks = {}
        self._uncompared: set[Site] = set()
        self._observed: set[Site] = set()
        self.settings: dict[str, object] = {}
        """Those of this run's configs. Where two kernels have a knob, the second's is renamed."""
        self.running: Site = None
        """The site whose launch is under way, or whose config Triton would pass over."""

    def repeated(self) -> "Tuning":
        """One that makes this run's choices."""
        other = Tuning()
        other._wanted = dict(self._picks)
        return other

    def note(self, kernel: str, settings: dict[str, object]) -> None:
        is_first = self.settings.keys().isdisjoint(settings) or len(self._picks) == 1
        self.settings |= {k if is_first else f"{kernel}.{k}": it for k, it in settings.items()}

    def has_picked(self, site: Site) -> bool:
        return site in self._picks

    def pick(self, site: Site, labels: list[str]) -> int:
        self._labels[site] = labels
        others = (it for it in self._picks if it != site and len(self._labels[it]) > 1)
        self._earlier[site] |= dict.fromkeys(others)
        if site not in self._picks:
            picks = self._wanted | self._picks
            context = {it: self._class(it, picks[it]) for it in self._earlier[site] if it in picks}
            waiting = (at for at in self._usable(site) if not self._covers(site, at, context))
            self._picks[site] = self._wanted.get(site, next(waiting, self.base(site)))
        return self._picks[site]

    def bypass(self, site: Site, labels: list[str], at: int) -> None:
        """Host code launches what it kept from an autotuner, which then has no say."""
        if site not in self._labels:
            self._labels[site] = labels
            self._runs.append(_Run({site: at}, None))

    def base(self, site: Site) -> int:
        return next(iter(self._usable(site)), 0)

    def _usable(self, site: Site) -> list[int]:
        return [at for at in range(len(self._labels[site])) if (site, at) not in self._unusable]

    def _class(self, site: Site, at: int) -> int:
        return at if (site, at) in self._distinct else self.base(site)

    def _is_followed(self, site: Site) -> bool:
        return any(site in it and len(self._labels[own]) > 1 for own, it in self._earlier.items())

    def wants_comparison(self, site: Site) -> bool:
        """Whether this launch should be compared with the base's. If so, call `compared`."""
        at = self._picks[site]
        is_open = self.is_thorough and not self.is_timed and self._class(site, at) != at
        if is_open and not self._is_followed(site):
            self._uncompared.add(site)
        return is_open and site not in self._uncompared

    def compared(self, site: Site, is_alike: bool) -> None:
        self._distinct |= set() if is_alike else {(site, self._picks[site])}

    def observe(self, *sites: Site) -> None:
        """Host code has seen which config these sites have."""
        self._observed.update(sites)

    @property
    def sites(self) -> list[Site]:
        """Those of this run."""
        return list(self._picks)

    @property
    def is_observed(self) -> bool:
        return any(len(self._labels[it]) > 1 for it in self._observed)

    def note_effects(self, site: Site, effects: tuple[Effect, ...], has_hooks: bool) -> None:
        """Those of the site's first launch, which is the one that is timed."""
        self._effects[site].setdefault(self._picks[site], effects)
        self._hooked |= {site} if has_hooks else set()

    @property
    def is_timed(self) -> bool:
        """Whether this run is a first call, in which autotuners time their configs."""
        return self._to_time is not None

    def _timing_shows(self, site: Site) -> bool:
        """It does not if every config only writes, and writes the same elements."""
        kinds = set(self._effects[site].values())
        rereads = any(it.rereads for kind in kinds for it in kind)
        return len(self._labels[site]) > 1 and (len(kinds) > 1 or rereads or site in self._hooked)

    def timing_launches(self, site: Site) -> list[int]:
        """Configs that stand for all that are timed: one for each other effect, then the winner."""
        if not (self.is_timed and self._timing_shows(site)):
            return []
        effects, winner = self._effects[site], self._picks[site]
        kinds = {effect: at for at, effect in reversed(effects.items())}
        return [at for effect, at in kinds.items() if effect != effects.get(winner)] + [winner]

    @property
    def config(self) -> str | None:
        picks = self._picks.items()
        labels = "; ".join(dict.fromkeys(self._labels[site][at] for site, at in picks))
        return labels + ", after the launches that time the configs" * self.is_timed or None

    @property
    def unchecked(self) -> list[str]:
        reached = {pair for run in self._runs for pair in run.picks.items()}
        pairs = ((site, at) for site in self._labels for at in self._usable(site))
        return [self._labels[site][at] for site, at in pairs if (site, at) not in reached]

    @property
    def has_choices(self) -> bool:
        return any(len(labels) > 1 for labels in self._labels.values())

    @property
    def has_combinations(self) -> bool:
        return sum(len(labels) > 1 for labels in self._labels.values()) > 1

    def _covers(self, site: Site, at: int, context: Picks) -> bool:
        return any(
            (run.picks.get(site) == at or (run.aim == (site, at) and site not in run.picks))
            and all(self._class(it, run.picks.get(it, own)) == own for it, own in context.items())
            for run in self._runs
        )

    def _uncovered(self) -> Iterator[tuple[Site, int, Picks]]:
        for site in self._labels:
            classes = {
                other: sorted({self._class(other, at) for at in self._usable(other)})
                for other in self._earlier[site]
            }
            several = {it: own for it, own in classes.items() if len(own) > 1}
            for choice in itertools.product(*several.values()):
                context = dict(zip(several, choice))
                for at in self._usable(site):
                    if not self._covers(site, at, context):
                        yield site, at, context

    def pass_over(self, site: Site) -> bool:
        """Gives up the site's config within this run, and says whether it has another."""
        self._unusable.add((site, self._picks.pop(site)))
        return bool(self._usable(site))

    def finish(self, could_launch: bool, is_proved: bool = True) -> bool:
        """Ends a run, and says whether another is due.

        A config that cannot launch cuts the run short, so the others in it must wait for another.
        """
        if not could_launch and self.running is not None:
            self._unusable.add((self.running, self._picks[self.running]))
            self._wanted = {}
            return bool(self._usable(self.running)) and self._plan()
        before = set(self.unchecked)
        self._runs.append(_Run(self._picks, self._aim))
        unsure = self._uncompared | self._observed
        self._distinct |= {(it, at) for it, at in self._picks.items() if it in unsure}
        if not (is_proved and self.is_thorough):
            self.is_thorough, self._distinct = False, set()
            return set(self.unchecked) != before and self._plan()
        return self._plan()

    def _plan(self) -> bool:
        if self._to_time is None:
            for site, at, context in self._uncovered():
                self._wanted, self._aim = context | {site: at}, (site, at)
                return True
            if self.is_thorough and any(map(self._timing_shows, self._labels)):
                self._to_time = [it.picks for it in self._runs]
        if not (self._to_time and self.is_thorough):
            return False
        self._wanted, self._aim = self._to_time.pop(0), None
        return True
