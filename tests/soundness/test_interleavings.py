"""Race and deadlock verdicts agree with a search of every interleaving.

An actor is a warp, or half of one. All its lanes take part in barriers and exits, and its first
lane alone accesses memory.
"""

import itertools
from collections import Counter
from typing import NamedTuple

from hypothesis import given, note
from hypothesis import strategies as st

from tests import support
from tests.support.randomness import chance, examples, once_each

# Blocks, warps in a block, and actors in a warp.
SHAPES = [(1, 1, 2), (1, 2, 1), (1, 2, 2), (1, 2, 2), (1, 3, 1), (1, 3, 1), (2, 1, 2), (2, 2, 1)]
BARRIERS = ("sync", "arrive")


class Actor(NamedTuple):
    block: int
    warp: int
    half: int


class Statement(NamedTuple):
    kind: str
    who: tuple[Actor, ...]
    number: int = 0
    """A barrier's number, or the byte that a store repeats."""
    count: int = 0
    space: str = ""
    offset: int = 0
    size: int = 0
    is_branched_around: bool = False
    """Otherwise it is predicated."""


@st.composite
def subsets(draw, actors, by_warp):
    units = sorted({actor[: 3 - by_warp] for actor in actors})
    chosen = draw(st.permutations(units))[: draw(st.integers(1, len(units)))]
    return tuple(actor for actor in actors if actor[: 3 - by_warp] in chosen)


def alone(actors):
    return st.sampled_from([(actor,) for actor in actors])


@st.composite
def accesses(draw, who):
    size = draw(st.sampled_from([4, 4, 4, 1, 2, 8]))
    return Statement(
        draw(st.sampled_from(["ld", "st"])),
        draw(who),
        draw(st.integers(1, 2)),
        space=draw(st.sampled_from(["shared", "shared", "global"])),
        offset=draw(st.sampled_from(range(0, max(size, 4), size))),
        size=size,
    )


@st.composite
def phrases(draw, everyone, is_aligned):
    """One statement, or a barrier for two warps with the accesses that it may order."""
    warps = everyone[-1].warp + 1
    kind = draw(st.sampled_from(["access"] * 5 + ["sync"] * 3 + ["pair", "warp"] * 2 + ["exit"]))
    if kind == "access":
        return [draw(accesses(st.just(everyone) if draw(chance(2)) else alone(everyone)))]
    if kind == "exit":
        return [Statement("exit", draw(alone(everyone)))]
    if kind == "warp":
        return [Statement("warp", draw(subsets(everyone, not draw(chance(3)))))]
    if kind == "sync" or warps == 1:
        who = draw(subsets(everyone, is_aligned)) if draw(chance(3)) else everyone
        return [Statement("sync", who, *draw(st.sampled_from([(0, 0), (0, 0), (3, 32 * warps)])))]
    number, pair = draw(st.integers(1, 2)), draw(st.permutations(range(warps)))[:2]
    first, second = (tuple(it for it in everyone if it.warp == warp) for warp in pair)
    giver = draw(st.sampled_from(BARRIERS)) if is_aligned else "sync"
    return [
        *draw(st.lists(accesses(alone(first)), max_size=1)),
        Statement(giver, first, number, 64),
        Statement("sync", second, number, 64),
        *draw(st.lists(accesses(alone(second)), max_size=1)),
    ]


@st.composite
def programs(draw):
    shape, is_aligned = draw(st.sampled_from(SHAPES)), not draw(chance(3))
    actors = tuple(Actor(*it) for it in itertools.product(*map(range, shape)))
    statements = [
        statement._replace(is_branched_around=draw(st.booleans()))
        for _ in range(draw(st.integers(3, 9)))
        for statement in draw(phrases(actors, is_aligned))
    ]
    return Program(*shape, actors, is_aligned, statements)


class Program(NamedTuple):
    blocks: int
    warps: int
    halves: int
    actors: tuple[Actor, ...]
    is_aligned: bool
    statements: list[Statement]

    def _instruction(self, statement):
        if statement.space:
            address = f"[{'s' if statement.space == 'shared' else '%out'}+{statement.offset}]"
            register = "%rd1" if statement.size == 8 else "%r9"
            value = int.from_bytes(bytes([statement.number] * statement.size), "little")
            operands = f"{register}, {address}" if statement.kind == "ld" else f"{address}, {value}"
            return f"{statement.kind}.{statement.space}.u{8 * statement.size} {operands}"
        if statement.kind in BARRIERS:
            count = f", {statement.count}" if statement.count else ""
            opcode = "bar" if self.is_aligned else "barrier"
            return f"{opcode}.{statement.kind} {statement.number}{count}"
        return "exit" if statement.kind == "exit" else "bar.warp.sync -1"

    def ptx(self):
        lanes = 32 // self.halves
        lines = [
            ".shared .align 8 .b8 s[8];",
            f"div.u32 %r0, %g, {lanes}; shl.b32 %r1, 1, %r0; rem.u32 %r2, %g, {lanes};",
            "setp.eq.u32 %p0, %r2, 0; selp.b32 %r2, %r1, 0, %p0;",
        ]
        for n, statement in enumerate(self.statements):
            mask = sum(1 << self.actors.index(actor) for actor in statement.who)
            own_bit = "%r2" if statement.space else "%r1"
            test = f"and.b32 %r3, {own_bit}, {mask}; setp.ne.u32 %p1, %r3, 0;"
            guard = f"@!%p1 bra L{n};" if statement.is_branched_around else "@%p1"
            lines += [f"{test} {guard} {self._instruction(statement)};", f"L{n}:"]
        return "\n".join(lines)


class State(NamedTuple):
    places: tuple[int, ...]
    knowledge: tuple[frozenset, ...]
    """The accesses, each an actor's number and a place, that each actor is ordered after."""
    arrivals: frozenset
    """Each is a block, a barrier, a warp, whether it waits, what it knew, and its place."""


def conflict(first, second, in_one_block):
    return (
        first.space == second.space
        and (in_one_block or first.space == "global")
        and first.offset < second.offset + second.size
        and second.offset < first.offset + first.size
        and "st" in (first.kind, second.kind)
        and not (first.kind == second.kind and first.number == second.number)
    )


class Search:
    def __init__(self, program):
        self.actors, self.faults = program.actors, set()
        self.code = [
            list(
                itertools.takewhile(
                    lambda statement: statement.kind != "exit",
                    (it for it in program.statements if actor in it.who),
                )
            )
            for actor in self.actors
        ]
        start = State((0,) * len(self.code), (frozenset(),) * len(self.code), frozenset())
        seen, pending = {start}, [start]
        while pending:
            state = pending.pop()
            following = set(self._steps(state))
            if not following and self._live(state):
                self.faults.add("deadlock")
            pending += following - seen
            seen |= following

    def _live(self, state, prefix=()):
        return [
            n
            for n, actor in enumerate(self.actors)
            if state.places[n] < len(self.code[n]) and actor[: len(prefix)] == prefix
        ]

    def _advanced(self, state, who, known):
        return state._replace(
            places=tuple(place + (n in who) for n, place in enumerate(state.places)),
            knowledge=tuple(it | known if n in who else it for n, it in enumerate(state.knowledge)),
        )

    def _access(self, state, n, statement):
        for other, place in enumerate(state.places):
            for earlier, access in enumerate(self.code[other][:place]):
                together = self.actors[n].block == self.actors[other].block
                if (
                    conflict(statement, access, together)
                    and (other, earlier) not in state.knowledge[n]
                ):
                    self.faults.add("race")
        return self._advanced(state, [n], {(n, state.places[n])})

    def _arrival(self, state, warp, mates, statement, known):
        waits = statement.kind == "sync"
        state = state if waits else self._advanced(state, mates, frozenset())
        arrival = warp[0], statement.number, warp[1], waits, known, state.places[mates[0]]
        state = state._replace(arrivals=state.arrivals | {arrival})
        here = [other for other in state.arrivals if other[:2] == arrival[:2]]
        return self._completed(state, here) if len(here) * 32 == statement.count else state

    def _completed(self, state, arrivals):
        waiting = [n for it in arrivals if it[3] for n in self._live(state, (it[0], it[2]))]
        state = self._advanced(state, waiting, frozenset().union(*(it[4] for it in arrivals)))
        return state._replace(arrivals=state.arrivals.difference(arrivals))

    def _steps(self, state):
        for n in self._live(state):
            statement, warp = self.code[n][state.places[n]], self.actors[n][:2]
            if statement.space:
                yield self._access(state, n, statement)
                continue
            mates = self._live(state, warp)
            theirs = (self.code[mate][state.places[mate]] for mate in mates)
            if any(
                (other.kind, other.number) != (statement.kind, statement.number) for other in theirs
            ):
                continue
            known = frozenset().union(*(state.knowledge[mate] for mate in mates))
            if statement.kind == "warp":
                yield self._advanced(state, mates, known)
            elif not any((other[0], other[2]) == warp and other[3] for other in state.arrivals):
                yield self._arrival(state, warp, mates, statement, known)
        # Threads that have exited count as arrived, and order nothing.
        for key in {it[:2] for it in state.arrivals}:
            here = [it for it in state.arrivals if it[:2] == key]
            if {self.actors[n].warp for n in self._live(state, key[:1])} <= {it[2] for it in here}:
                yield self._completed(state, here)


def test_verdicts_agree_with_a_search_of_every_interleaving():
    verdicts = Counter()

    @examples(700)
    @given(programs())
    @once_each
    def check(program):
        faults, ptx = Search(program).faults, program.ptx()
        launch = {"block": 32 * program.warps, "grid": program.blocks}
        note(f"{launch}\n{ptx}")
        report = support.analyze(ptx, {"out": "u8[8]:inout"}, **launch)
        may_pair_ambiguously = any(it.count == 64 for it in program.statements)
        assert report.verdict in [*(faults or ["clean"]), *["unknown"] * may_pair_ambiguously]
        verdicts[report.verdict] += 1

    check()
    total = verdicts.total()
    assert verdicts["unknown"] < total / 5, verdicts
    assert all(verdicts[it] > total / 50 for it in ("clean", "race", "deadlock")), verdicts


def test_surplus_arrivals_that_pair_up_in_every_schedule_are_no_deadlock():
    """Four arrivals at a barrier for two warps, three of which may come at once."""
    body = """
        shr.u32 %r0, %t, 5; setp.eq.u32 %p1, %r0, 1;
        @%p1 bar.arrive 1, 64;
        @!%p1 bar.sync 1, 64;
        @%p1 bar.sync 1, 64;
        bar.sync 0;
    """
    assert support.analyze(body, block=96).verdict in ("clean", "unknown")
