"""Lists the programs of a size at full strength, and the outcomes that each might have."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, count, groupby, permutations, product

from msgspec.structs import replace

from warpproof.litmus.program import Instruction, Kind, Scope, Test, Thread
from warpproof.litmus.vulkan import khronos

MOST_WRITES = 2
"""To one location."""
_NAMES = "xyzw"
_Step = tuple[Kind, str]
_MEMBAR: _Step = "membar", ""
_CBAR: _Step = "cbar", ""


def programs(
    size: int, most_threads: int, scopes: tuple[Scope, ...], classes: int
) -> Iterator[Test]:
    """One of each set of symmetric programs."""
    seen = set()
    for columns in _columns(size, most_threads):
        used = sorted({name for column in columns for _, name in column if name})
        others = product(range(classes), repeat=len(used) - 1)
        for places, rest in product(_placements(len(columns), scopes), others):
            class_of = dict(zip(used, (0, *rest)))
            threads = _threads(columns, places, class_of, max(scopes))
            waiting = {place[:2] for place, column in zip(places, columns) if _CBAR in column}
            if len(waiting) < 2 and (test := canonical(Test("", threads))) not in seen:
                seen.add(test)
                yield test


def _columns(size: int, most_threads: int) -> Iterator[tuple[tuple[_Step, ...], ...]]:
    kinds: tuple[Kind, ...] = ("ld", "st", "rmw")
    steps: list[_Step] = [*product(kinds, _NAMES[: size // 2]), _MEMBAR, _CBAR]

    def columns(length: int) -> list[tuple[_Step, ...]]:
        # A memory barrier orders nothing at either end of a thread.
        every = product(steps, repeat=length)
        return [it for it in every if _MEMBAR not in (it[0], it[-1]) and it.count(_CBAR) < 2]

    for threads in range(1, most_threads + 1):
        for lengths in combinations_with_replacement(range(size, 0, -1), threads):
            if sum(lengths) == size:
                yield from filter(_is_worthwhile, product(*map(columns, lengths)))


def _is_worthwhile(columns: Sequence[Sequence[_Step]]) -> bool:
    """Every location is written and accessed again, and a control barrier has company."""
    steps = [it for column in columns for it in column]
    accesses = Counter(name for _, name in steps if name)
    writes = Counter(name for kind, name in steps if kind in ("st", "rmw"))
    return (
        bool(accesses)
        and "".join(accesses) == _NAMES[: len(accesses)]
        and all(accesses[it] > 1 and 0 < writes[it] <= MOST_WRITES for it in accesses)
        and steps.count(_CBAR) != 1
    )


def _placements(threads: int, scopes: tuple[Scope, ...]) -> Iterator[list[tuple[int, int, int]]]:
    """Each way to group the threads so that the widest scope holds them all."""

    def partitions(scope: Scope) -> list[tuple[int, ...]]:
        if scope >= max(scopes):
            return [(0,) * threads]
        if scope not in scopes:
            return [tuple(range(threads))] if scope < min(scopes) else partitions(Scope(scope + 1))
        labellings = product(*(range(at + 1) for at in range(threads)))
        return [labels for labels in labellings if all(labels[it] == it for it in labels)]

    levels = (Scope.QUEUE_FAMILY, Scope.WORKGROUP, Scope.SUBGROUP)
    for families, workgroups, subgroups in product(*map(partitions, levels)):
        yield list(zip(families, workgroups, subgroups))


def _threads(
    columns: Sequence[Sequence[_Step]],
    places: Sequence[tuple[int, int, int]],
    class_of: dict[str, int],
    scope: Scope,
) -> tuple[Thread, ...]:
    def strongest(kind: Kind, name: str) -> Instruction:
        return Instruction(
            kind,
            atomic=bool(name),
            non_private=bool(name),
            scope=min(scope, Scope.WORKGROUP) if kind == "cbar" else scope,
            storage_class=class_of.get(name),
            acquire=kind != "st",
            release=kind != "ld",
            semantics=tuple(range(max(class_of.values()) + 1)),
            make_available=kind != "ld",
            make_visible=kind != "st",
            reference=name,
            operands=(next(values[name]),) if kind in ("st", "rmw") else (),
            barrier=0 if kind == "cbar" else None,
        )

    values = {name: count(1) for name in class_of}
    programs = [tuple(strongest(*step) for step in column) for column in columns]
    return tuple(map(Thread, count(), places, programs))


def observed(test: Test, finals: dict[str, int | None]) -> Test:
    """With a thread that reads the final values of these locations, if there are any."""
    if not finals:
        return test
    class_of = {it.reference: it.storage_class for it in test.instructions}
    return test.with_observer(
        Instruction("ld", storage_class=class_of[name], reference=name, expected=value)
        for name, value in sorted(finals.items())
    )


def canonical(test: Test) -> Test:
    """The same test for all that differ only in the order of threads or in names.

    Groups, locations, storage classes and values are renamed. A last thread that others wait for
    is taken to be the observer.
    """
    threads = test.threads[:-1] if test.dependencies else test.threads
    finals = [it for own in test.threads[len(threads) :] for it in own.instructions if it.reads]
    orders = [it for it in permutations(threads) if _keeps_groups_together(it)]
    return min((_renamed(it, finals) for it in orders), key=khronos.write)


def _keeps_groups_together(threads: Sequence[Thread]) -> bool:
    levels = ([it.instance(scope) for it in threads] for scope in Scope)
    return all(len(list(groupby(instances))) == len({*instances}) for instances in levels)


def _renamed(threads: Sequence[Thread], finals: Sequence[Instruction]) -> Test:
    accesses = [it for thread in threads for it in thread.instructions if it.reference]
    names = dict(zip(dict.fromkeys(it.reference for it in accesses), _NAMES))
    classes = list(dict.fromkeys([*(it.storage_class for it in accesses), *range(4)]))
    values: dict[str, list[object]] = {name: [0] for name in names}
    for instr in accesses:
        values[instr.reference] += instr.operands

    def renamed(instr: Instruction) -> Instruction:
        instr = replace(instr, semantics=tuple(sorted(map(classes.index, instr.semantics))))
        if not instr.reference:
            return instr
        stored = values[instr.reference]
        return replace(
            instr,
            reference=names[instr.reference],
            storage_class=classes.index(instr.storage_class),
            expected=stored.index(instr.expected) if instr.expected in stored else None,
            operands=tuple(map(stored.index, instr.operands)),
        )

    def place(thread: Thread) -> tuple[int, int, int]:
        family, workgroup, subgroup = (
            [it.place[:depth] for it in threads].index(thread.place[:depth]) for depth in (1, 2, 3)
        )
        return family, workgroup, subgroup

    columns = [tuple(map(renamed, it.instructions)) for it in threads]
    test = Test("", tuple(map(Thread, count(), map(place, threads), columns)))
    return observed(test, {it.reference: it.expected for it in map(renamed, finals)})
