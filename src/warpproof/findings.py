"""Verdicts, reports and errors, as plain data."""

import math
from pathlib import PurePath
from typing import Literal

from msgspec import Struct

Verdict = Literal[
    "clean",
    "equivalent",
    "bit-identical",
    "in-bounds",
    "ran",
    "watched",
    "different",
    "unstable",
    "bits-differ",
    "race",
    "deadlock",
    "out-of-bounds",
    "misaligned",
    "uninitialized",
    "trap",
    "contract-broken",
    "unable-to-launch",
    "no-kernel",
    "unknown",
    "unsupported",
    "error",
]

PROVED, FAULT, BAD_INPUT, NO_ANSWER = 0, 1, 2, 3
INTERRUPTED = 130
_STATUS = {
    "clean": PROVED,
    "equivalent": PROVED,
    "bit-identical": PROVED,
    "in-bounds": PROVED,
    "ran": PROVED,
    "unknown": NO_ANSWER,
    "unsupported": NO_ANSWER,
    "error": BAD_INPUT,
}

NO_ANSWERS = tuple(verdict for verdict, status in _STATUS.items() if status == NO_ANSWER)

OwnSize = Literal["checked", "same", "sampled", "tested", "memory-safe", "unchecked"]
"""How far `--shrink` got at the file's own size. See docs/sizes.md."""

PASSING = frozenset(verdict for verdict, status in _STATUS.items() if status == PROVED)

Number = int | float | str
"""A value in a report. Infinities and NaN, which JSON lacks, are "inf", "-inf" and "nan"."""


Range = tuple[float, float]
EVERY_INPUT = "*"
"""As the name of a range: for each float input that has none of its own."""
DEFAULT_RANGE: Range = (-1e4, 1e4)


class Location(Struct, frozen=True):
    """A line of PTX and, where the PTX says so, the source line that it came from."""

    file: str
    line: int
    text: str = ""
    source_file: str | None = None
    source_line: int | None = None

    @property
    def brief(self) -> str:
        return f"{PurePath(self.source_file or self.file).name}:{self.source_line or self.line}"

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}"
        return f"{self.source_file}:{self.source_line} ({place})" if self.source_file else place


class Event(Struct, frozen=True, omit_defaults=True):
    """Who did what, and where: one line of a finding."""

    action: str
    location: Location
    block: int | None = None
    thread: int | None = None
    """Their linear numbers, where the action is one thread's."""


class Passage(Struct, frozen=True):
    """One step in the history of a race: a barrier, or one of the two accesses."""

    who: Literal["first", "second", "both"]
    """Of the threads that made the two accesses."""
    event: Event
    is_access: bool = False


class Tree(Struct):
    """An operation of a sum, over its parts. A large part is only summarised."""

    label: str
    branches: list["Tree"]


class Finding(Struct, frozen=True):
    """A fault, or the reason that there is no answer."""

    verdict: Verdict
    message: str
    events: tuple[Event, ...] = ()
    advice: str = ""
    timeline: tuple[Passage, ...] = ()
    """For a race within a block, in the order in which they ran."""
    trees: dict[str, Tree] = {}
    """For two sums that round differently, each side's."""
    formulas: dict[str, str] = {}
    """For an element that differs, each side's. `advice` has them as text."""
    schedules: tuple[str, ...] = ()
    """For `run`: the one that meets the fault, or two that give different outputs."""


class StrayAccess(Finding, frozen=True):
    """An access at an address that belongs to nothing."""


class SpareRead(Finding, frozen=True):
    """A race in a run that only a check can tell from a harmless one."""


class Failed(Finding, frozen=True):
    """A run on ordinary inputs went wrong, in a way that is not yet a fault's evidence."""


class TooLarge(Finding, frozen=True):
    """It would take too much to build every element."""


class Witness(Struct, frozen=True):
    """Inputs that show a fault. Elements that `inputs` leaves out may hold anything."""

    inputs: dict[str, dict[int, Number]]
    """For each array or symbolic parameter, its values by flat index."""
    array: str | None = None
    index: int | None = None
    element: str | None = None
    reference: Number | None = None
    """None where that side does not write the element."""
    candidate: Number | None = None
    arrays: dict[str, str] = {}
    """The type and shape of each input, as in `f32[4,128]`."""
    snippet: str = ""
    """Python that shows the fault on a GPU, given the inputs as NumPy arrays in `data`."""
    sizes: dict[str, int] = {}
    """From `bounds`: the value of each name, and the block that has the fault."""
    block: tuple[int, int, int] | None = None
    symbols: dict[str, str] = {}
    """The type of each symbolic parameter."""
    is_replayed: bool = False
    """Whether the two values are the simulator's, with a GPU's rounding, and not exact ones."""

    def is_within(self, tolerance: float, floor: float = 0.0) -> bool:
        """Whether the values differ by at most this share of the first, or of the floor."""
        reference, candidate = float(self.reference or 0), float(self.candidate or 0)
        return abs(reference - candidate) <= tolerance * max(abs(reference), floor) < math.inf


class BarrierUse(Struct, frozen=True):
    """What removing one barrier would do. `needed` is None when that could not be decided."""

    location: Location
    needed: bool | None
    finding: Finding | None = None


class ElementMap(Struct, frozen=True):
    """What became of each element of an output."""

    shape: tuple[int, ...]
    states: str
    """A character for each, in row order: `=` proved, `x` differs, `~` has the form of one that
    differs, `?` has no answer, `.` was not compared."""


class Query(Struct, frozen=True):
    """What the Z3 back end made of one element."""

    element: str
    outcome: str
    """`equivalent`, `different`, `unknown`, `timeout`, `unsupported` or `error`."""
    seconds: float
    """The solver's alone."""


class Phase(Struct, frozen=True):
    """A loop of a kernel, or what lies before, between or after its loops."""

    name: str
    """`prologue`, `main loop`, `loop`, `between loops`, `epilogue`, or else `body`."""
    kernel: str
    location: Location
    agrees: bool | None
    """None after the one that does not, since it then works on wrong values."""


class Divergence(Struct, frozen=True):
    """Where a candidate first leaves its reference, on the way to the witness's element."""

    reason: str
    location: Location | None
    launch: int | None
    block: tuple[int, int, int] | None
    thread: int | None
    """Its linear number in the block."""
    share_right: float
    """Of all output elements, those that are proved equal."""
    phases: tuple[Phase, ...]


class Coverage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a verdict is about, besides the report's elements, config and sizes."""

    blocks: str = "all"
    """Those that ran, if they are not the whole grid."""
    arch: str | None = None
    """For host code."""
    calls: int = 1
    launches: int = 0
    """For a program. The verdict is for the data that it gives them."""
    shared_layers: int = 0
    """The calls that both sides make, which were taken as unknown functions."""
    classes: int = 0
    represented: int = 0
    """If not 0, one tile of each class was proved, and with them so many elements."""
    kept: tuple[str, ...] = ()
    """The inputs that are held at their examples' values."""
    ranges: str = ""
    """Those that index inputs must be in."""
    limits: dict[str, Range] = {}
    """The ranges that the user gave to inputs."""
    distance: float | None = None
    """Where the sides are only proved to be within the tolerance, how far apart they can be."""
    is_sample: bool = False
    audited: int = 0
    """How many of the proved elements the audit evaluated."""
    is_reference_run: bool = False
    """Whether the audit also ran the reference's own code."""


class Wrap(Struct, frozen=True):
    """An offset into an array has 32 bits, which is enough at the size that was checked."""

    array: str
    elements: int
    """The fewest at which it wraps."""
    shape: tuple[int, ...]
    """The smallest that has so many, if only the first axis grows."""
    location: Location


class Reach(Struct, frozen=True):
    """How far a check by classes got."""

    blocks: int
    """In all launches."""
    safe_blocks: int
    """Those whose accesses are all proved in bounds and aligned."""
    elements: int
    covered: int
    """Those that are in a class whose representative was built."""
    agrees: bool | None = None
    """Whether the representatives do, on a random input. That is no proof."""


class Errors(Struct, frozen=True):
    """The largest that were seen on one side, against the reference's exact result."""

    ordinary: float
    """On ordinary inputs, and relative as the tolerance is."""
    absolute: float
    """On any input in range."""


class Accuracy(Struct, kw_only=True):
    """What rounding does to one output."""

    tolerance: float
    elements: int
    samples: int
    """So many of its elements were searched, on so many inputs."""
    reference: Errors | None = None
    candidate: Errors | None = None
    is_proved_finite: bool = False
    bound: float | None = None
    """Proved, on the candidate's absolute error. Both hold for all elements and inputs in range."""


class Report(Struct, kw_only=True):
    """The answer for one case, with its scope."""

    name: str
    verdict: Verdict
    summary: str
    expect: list[str] | None = None
    side: Literal["reference", "candidate"] | None = None
    finding: Finding | None = None
    witness: Witness | None = None
    divergence: Divergence | None = None
    """Filled in only by `diff`."""
    blocks: str = "all"
    elements_checked: int | None = None
    elements_total: int | None = None
    coverage: Coverage | None = None
    """For a proof."""
    reach: Reach | None = None
    floats: dict[str, Accuracy] = {}
    """For each output whose rounding was checked."""
    assumptions: list[str] = []
    warnings: list[str] = []
    notes: list[str] = []
    outputs: dict[str, str] = {}
    barriers: list[BarrierUse] | None = None
    maps: dict[str, ElementMap] = {}
    """Filled in only for a page."""
    kernels: list[str] = []
    """Those that the candidate's host code launched."""
    operators: list[str] = []
    """The PyTorch operators that it still computes with."""
    config: str | None = None
    """The autotune configs that this run used."""
    sizes: dict[str, int | list[int]] = {}
    """The size constants of a model file that were overridden."""
    own_size: OwnSize | None = None
    wraps: list[Wrap] = []
    runs: list["Report"] = []
    """One for each config or point of a sweep, if there are several. The worst decides."""
    profile: dict[str, dict[str, int]] = {}
    """For each side, how many instructions of each kind its threads executed."""
    queries: list[Query] = []
    outcomes: dict[str, int] = {}
    """How many queries had each outcome."""
    solve_seconds: list[float] = []
    """For each iteration, the time to decide the elements."""
    seconds: float = 0.0
    file: str | None = None
    """In a batch, the case file or model file that it came from."""

    @property
    def status(self) -> int:
        """The exit status that this report alone would give."""
        if self.expect is None or self.verdict == "error":
            return status_of(self.verdict)
        return PROVED if self.verdict in self.expect else FAULT


class Entry(Struct, frozen=True):
    """A kernel in a PTX file."""

    name: str
    parameters: list[str]
    instructions: int
    source_name: str
    """As C++ writes it."""


class ModuleSummary(Struct, frozen=True):
    """What a PTX file holds."""

    file: str
    version: str
    target: str
    entries: list[Entry]
    functions: list[str]


class InputError(ValueError):
    """Bad usage or a bad file. The message names the cause and the place."""


class Stop(Exception):
    """Ends a check early, with what was found."""

    def __init__(
        self,
        verdict: Verdict,
        message: str,
        *events: Event,
        advice: str = "",
        witness: Witness | None = None,
    ) -> None:
        super().__init__(message)
        self.finding = Finding(verdict, message, events, advice)
        self.witness = witness

    @classmethod
    def of(cls, finding: Finding, witness: Witness | None = None) -> "Stop":
        stop = cls(finding.verdict, finding.message, witness=witness)
        stop.finding = finding
        return stop

    def or_error(self) -> Exception:
        """Bad input may be sent as a stop, so that no `try` in the user's code hides it."""
        return InputError(str(self)) if self.finding.verdict == "error" else self

    def report(self, name: str) -> Report:
        verdict, finding = self.finding.verdict, self.finding
        return Report(name=name, verdict=verdict, summary=str(self), finding=finding)


class NoAnswer(AssertionError):
    """An assertion that was neither proved nor shown to be false."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def status_of(verdict: str) -> int:
    return _STATUS.get(verdict, FAULT)


def count(number: int, noun: str) -> str:
    """`1 block`, `4,096 blocks`."""
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ss') else 's'}"
