"""What the driver asks of the things that it checks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from warpproof.audit.auditor import Eager
from warpproof.check.context import Context
from warpproof.check.outputs import Members, Pair
from warpproof.findings import Coverage, Finding, Report, Witness
from warpproof.ir.types import Lanes
from warpproof.launch.model import Array
from warpproof.runtime.budget import Budget

if TYPE_CHECKING:
    from warpproof.simulator.execution import Job


class Execution(Struct, frozen=True):
    """What is left to decide once the sides have run with no fault. A dump stores one."""

    pairs: list[Pair]
    """With only one side, that side is both halves of each."""
    coverage: Coverage
    compares: bool = True
    targets: tuple[str, ...] = ()
    """Each side's architecture, where bits are compared."""
    if_proved: Finding | None = None
    if_different: Finding | None = None
    """Each takes the place of that verdict."""
    plain: dict[str, object] = {}
    """What a function returned besides tensors."""
    is_as_computed: bool = True
    """Whether a GPU adds in the graph's order. Atomics and PyTorch's sums may take another."""
    classes: list[list[Members]] = []
    """For each pair, if its elements represent classes."""


class Variant(ABC):
    """A subject with all of its choices made: one config, one size, one layout."""

    name: str
    patience: float | None = None
    """The seconds that a proof by classes may take, once a random input has shown no difference."""

    @abstractmethod
    def execute(self, context: Context) -> Execution:
        """Runs each side symbolically. Raises `Stop`."""

    @abstractmethod
    def inputs(self, context: Context) -> list[Array]:
        """Those that a witness gives values to."""

    def script(self, report: Report, context: Context) -> str:
        """Python that shows the report's witness on a GPU."""
        return ""

    def jobs(self, witness: Witness) -> "tuple[Job, Job] | None":
        """Both sides, for the simulator to run in step."""
        return None

    def again(self) -> "Variant | None":
        """The same one, yet to be executed."""
        return None

    def replayed(self, witness: Witness, budget: Budget) -> list[str] | None:
        """The witness's element on each side, with a GPU's rounding. Raises `Stop`."""
        return None

    def simulated(self, witness: Witness, schedule: str, budget: Budget) -> dict[str, Lanes]:
        """What the candidate leaves in each output. Raises `Stop` for any fault."""
        return {}

    def eager(self, pair: Pair, context: Context) -> Eager | None:
        """The reference's own code, if it can really be run."""
        return None


Check = Callable[[Variant], Report]


class Subject(Protocol):
    def explore(self, check: Check) -> Report:
        """Has each variant checked, and joins the reports. One may decide which comes next."""
