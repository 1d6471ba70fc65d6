"""Runs one side of a case: its launches in turn, each a batch of blocks at a time."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from warpproof.findings import InputError, Stop, count
from warpproof.ir import layout
from warpproof.ir.program import Program, Variable, source_name
from warpproof.ir.types import F32, F64, U8, UNSIGNED, Lanes
from warpproof.launch.model import Launch, Triple
from warpproof.machine import kernarg, parameters, races
from warpproof.machine.batch import WARP, Batch, lanes_of
from warpproof.machine.clocks import Clocks
from warpproof.machine.handoffs import FENCES, NO_FENCES, Handoffs
from warpproof.machine.idle_reads import IdleReads, ReadsRace
from warpproof.machine.inputs import Inputs, encoded, table
from warpproof.machine.log import Log
from warpproof.machine.memory import InputWritten, Memory
from warpproof.machine.record import Record
from warpproof.machine.scheduler import Scheduler
from warpproof.machine.storage import Cells, Dense, Paged, Storage
from warpproof.machine.units import Units

Launches = list[tuple[Program, Launch]]
_LANES_IN_BATCH = 1 << 14
_LANES_ON_A_GPU = 1 << 18
_BYTES_IN_BATCH = 1 << 26
_SLACK = 2
"""How far past the time limit an estimate must be, to give up early on it."""


def chosen_blocks(launch: Launch, blocks: str | Triple) -> range:
    (width, height, _), total = launch.grid, math.prod(launch.grid)
    if isinstance(blocks, str):
        return {"all": range(total), "first": range(1), "last": range(total - 1, total)}[blocks]
    if any(at >= extent for at, extent in zip(blocks, launch.grid)):
        raise InputError(f"{launch.file}: block {blocks} is outside the grid {launch.grid}")
    first = blocks[0] + width * (blocks[1] + height * blocks[2])
    return range(first, first + 1)


def run_side(
    record: Record,
    inputs: Inputs,
    launches: Launches,
    blocks: str | Triple,
    role: str,
    started: "Callable[[Side], None]" = lambda _: None,
) -> "Side":
    """`started` is for those who want to see the memory after a fault too."""
    if record.graph.is_bitwise and not record.simulation:
        launches = [(record.graph.situations.marked(own), launch) for own, launch in launches]
    # Observers must not see a run that starts again.
    written_inputs = set(inputs.arrays if record.simulation and record.simulation.observers else ())
    obligations, visits = len(record.obligations), len(record.visits)
    earlier = record.simulation.launches if record.simulation else 0
    idle, doubt = IdleReads(record), record.doubt
    while True:
        started(side := Side(record, inputs, written_inputs, role, idle))
        try:
            for idle.launch, (program, launch) in enumerate(launches):
                side.launch(program, launch, chosen_blocks(launch, blocks))
        except InputWritten as surprise:
            if inputs.are_declared:
                text = (
                    f"`{surprise.name}` is declared as an input, but {surprise.location} writes it."
                )
                record.warnings[text] = None
            written_inputs.add(surprise.name)
        except Stop as end:
            shows_values = record.simulation or any(program.prints for program, _ in launches)
            if shows_values or not (idle or isinstance(end, ReadsRace)):
                raise
            idle.try_without(end, launches[idle.launch][0])
            record.doubt = doubt
        else:
            idle.warn()
            return side
        del record.obligations[obligations:], record.visits[visits:]
        if record.simulation:
            record.simulation.launches = earlier


class Side:
    def __init__(
        self,
        record: Record,
        inputs: Inputs,
        written_inputs: set[str],
        role: str,
        idle: IdleReads | None = None,
    ) -> None:
        self.idle = idle
        self.record, self.inputs, self.graph, self.role = record, inputs, record.graph, role
        self.arrays = {name: self._array(name, name in written_inputs) for name in inputs.arrays}
        self.skipped: int | None = None
        """The undefined ref for what a block that did not run may have written."""
        self.variables: dict[tuple[object, str], Paged] = {}
        self._given: dict[tuple[object, str], tuple[int | float, ...]] = {}
        """Module variables keep their values from one launch to the next."""

    def _array(self, name: str, is_written: bool) -> Storage:
        inputs, array = self.inputs, self.inputs.arrays[name]
        kind = Paged if array.is_output or is_written else Storage
        size = array.length * array.width
        storage = kind(
            self.graph,
            name,
            "global",
            inputs.addresses[name],
            size,
            array.width,
            inputs.contents[name],
        )
        storage.element, storage.type = array.element, inputs.types[name]
        if isinstance(storage, Paged):
            storage.allocate()
        else:
            storage.source = inputs.source(name)
        return storage

    def _variable(self, it: Variable, launch: Launch) -> Storage:
        graph, base = self.graph, it.address + layout.WINDOWS[it.space]
        size, width = (
            it.fixed + launch.dynamic_shared if it.size is None else it.size,
            min(max(it.type.bits // 8, 1), 8),
        )
        name = source_name(it.name)
        if it.space in ("shared", "local"):
            storage: Storage = Dense(
                graph, name, it.space, base, size, width, lambda offsets: offsets + unwritten
            )
            unwritten = graph.add_origin(
                "uninitialized",
                lambda at: f"{it.space} memory {storage.describe(at)}, which nothing wrote",
            )
            return storage
        key, is_set_now = (
            (launch.module, it.name),
            bool({it.name, name} & dict(launch.globals).keys()),
        )
        if key in self.variables and not is_set_now:
            return self.variables[key]
        given = self._given.get(key, self._given.get((launch.module, name)))
        data = it.initial if given is None else _given_bytes(it, given, size)
        values = np.frombuffer(data + bytes(2 * width - len(data) % width), f"<u{width}").astype(
            np.uint64
        )
        contents = table(graph.as_refs(values, 0))
        kind = Paged if it.space == "global" else Storage
        storage = kind(
            graph,
            name,
            it.space,
            base,
            size,
            width,
            lambda at: contents(_clipped(at, len(values) - 1)),
        )
        if isinstance(storage, Paged):
            storage.allocate()
            self.variables[key] = storage
        return storage

    def _storages(self, program: Program, launch: Launch) -> list[Storage]:
        self._given |= {(launch.module, name): values for name, values in launch.globals}
        storages = [
            *self.arrays.values(),
            *(self._variable(it, launch) for it in program.variables),
        ]
        storages += [
            it
            for (module, _), it in self.variables.items()
            if module == launch.module and it not in storages
        ]
        if program.wave:
            return storages + kernarg.segment(self.inputs, program, launch)
        for position, (declared, given) in enumerate(zip(program.parameters, launch.parameters)):
            width, cells = parameters.argument(self.inputs, program, position, given)
            base, size = declared.address + layout.WINDOWS["param"], len(cells) * width
            storages.append(
                Storage(self.graph, declared.name, "param", base, size, width, table(cells))
            )
        return storages

    def launch(self, program: Program, launch: Launch, blocks: range) -> None:
        with self.launched(program, launch, blocks) as batches:
            for scheduler in batches:
                scheduler.run_batch()

    @contextmanager
    def launched(
        self, program: Program, launch: Launch, blocks: range
    ) -> Iterator[Iterator[Scheduler]]:
        """Gives the scheduler once for each batch, which the caller then runs."""
        record, threads = self.record, lanes_of(launch, program.wave)
        for text in sorted(program.assumptions):
            record.assume(text)
        if any(extent > most for extent, most in zip(launch.grid, parameters.MAX_GRID)):
            record.warnings[
                f"The grid {launch.grid} is past CUDA's limits, so a GPU would refuse the launch."
            ] = None
        storages, clocks = self._storages(program, launch), Clocks(-(-threads // WARP) * WARP)
        total = blocks.stop - blocks.start
        is_asynchronous = any(
            it.kind in ("copy", "bulk_copy") for block in program.blocks for it in block.body
        )
        logged = [it for it in storages if isinstance(it, Cells) and it.space != "local"]
        for storage in logged:
            others = threads * (total if storage.space == "global" else 1) > 1
            storage.log = Log() if others or is_asynchronous else None
        memory = Memory(record, clocks, storages)
        memory.idle = self.idle
        units, simulation = Units(memory, program), record.simulation
        if simulation:
            simulation.launches += 1
        if units.hands_over:
            clocks.handoffs = Handoffs(total * clocks.stride, program.has_fences)
        if simulation:
            from warpproof.machine.runner import Runner

        scheduler = Runner(program, units, simulation) if simulation else Scheduler(program, units)
        try:
            yield self._batches(scheduler, launch, blocks, logged)
        except Stop:
            if record.budget.remaining > 0:  # a race may be the cause, and is the better report
                for storage in logged:
                    races.check(storage, clocks, record)
            raise
        finally:
            record.visits.append((self.role, program, scheduler.visits))
        if clocks.handoffs and clocks.handoffs.were_needed:
            if program.has_fences:
                record.assume(FENCES)
            else:
                record.warnings[NO_FENCES.format(source_name(program.name))] = None
        is_partial = total < math.prod(launch.grid)
        if is_partial and self.skipped is None:
            self.skipped = self.graph.add_origin(
                "unknown", lambda _: "what a block outside --blocks may write"
            )
        for storage, positions, size in memory.updated if is_partial else ():
            cells = [self.skipped + positions + at for at in range(0, size, storage.granule)]
            storage.write(positions, storage.granule, cells)
        for storage in logged:
            storage.log = None
            if isinstance(storage, Paged):
                storage.end_launch(self.skipped if is_partial else None)

    def _batches(
        self, scheduler: Scheduler, launch: Launch, blocks: range, logged: list[Cells]
    ) -> Iterator[Scheduler]:
        record, memory, wave = self.record, scheduler.units.memory, scheduler.program.wave
        threads = lanes_of(launch, wave)
        private = sum(
            it.size * (threads if it.space == "local" else 1)
            for it in memory.storages.values()
            if isinstance(it, Dense)
        )
        lanes = _LANES_IN_BATCH
        if any(scheduler.units.polling):  # blocks may wait for each other
            lanes = _LANES_ON_A_GPU
        elif record.simulation and record.simulation.schedule == "run-until-blocked":
            lanes = threads
        step = max(1, min(lanes // threads, _BYTES_IN_BATCH // max(private, 1)))
        total, done, checked, started = blocks.stop - blocks.start, 0, 0, time.monotonic()
        record.budget.stage = lambda: (
            f"running {self.role} `{scheduler.program.name}`, "
            f"{done:,} of {count(total, 'block')} done"
        )
        while done < total:
            # In a check the last blocks go second: that is where ragged edges are.
            size = min(step, total - done)
            first = blocks.start + (
                done
                if not done or record.simulation
                else total - size
                if done == step
                else done - step
            )
            memory.clocks.start(Batch(launch, range(first, first + size), done, wave))
            yield scheduler
            done += size
            is_due = done >= 2 * checked or done == total
            checked = done if is_due else checked
            if self.idle and is_due:
                self.idle.check(logged)
            for storage in logged:
                if storage.log and (is_due or storage.space == "shared"):
                    races.check(storage, memory.clocks, record)
                if storage.log and storage.space == "shared":
                    storage.log.clear()
            estimate = (time.monotonic() - started) * (total - done) / done
            if done > step and estimate > _SLACK * record.budget.remaining:
                raise Stop(
                    "unknown",
                    f"the grid is too large: its {total:,} blocks would take about "
                    f"{estimate:,.0f} s, and the {done:,} that ran showed no fault",
                    advice="Check part of it with --blocks first|last|X,Y,Z, or raise --timeout.",
                )


def _clipped(indices: Lanes | int, last: int) -> Lanes | int:
    return min(indices, last) if isinstance(indices, int) else np.minimum(indices, last)


def _given_bytes(it: Variable, values: tuple[int | float, ...], size: int) -> bytes:
    """nvcc declares arrays as bytes, so there the count of values says how wide each is."""
    type, what = it.type, f"global `{it.name}`"
    if type is U8 and len(values) != size and size % len(values) == 0:
        type = UNSIGNED.get(8 * size // len(values), U8)
    if not type.is_float and any(isinstance(value, float) for value in values):
        type = {32: F32, 64: F64}.get(type.bits, type)
    data = encoded(values, type, what).astype(f"<u{type.bits // 8}").tobytes()
    if len(data) != size:
        raise InputError(f"{what} has {size} bytes, but the values given fill {len(data)}")
    return data
