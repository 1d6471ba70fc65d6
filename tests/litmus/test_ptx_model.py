"""The PTX memory model, and the oracle that is built on it."""

import operator
import re
import shutil
import subprocess

import pytest

from tests.support.litmus_cases import CASES, ONE_CTA, SYNC, table
from tests.support.litmus_kernels import NoKernel, as_kernel
from tests.support.litmus_oracle import has_race, outcomes
from tests.support.litmus_programs import random_test, random_text
from warpproof.litmus import checking, reading, solver
from warpproof.litmus.claims import Register
from warpproof.litmus.ptx.executions import final_terms
from warpproof.litmus.ptx.mnemonics import spell


def parsed(*threads, **options):
    return reading.parse(table(*threads, **options), "a")


def case(name):
    return reading.parse(CASES[name].text, name)


@pytest.mark.parametrize("name", CASES)
def test_claims_and_races(name):
    result = checking.check(case(name))
    assert (result.verdict, result.racy, result.warnings) == ("holds", CASES[name].racy, [])
    assert CASES[name].forbidden_by in result.answers[0].reason


def test_each_rule_names_its_section():
    _, *paragraphs = solver.source("ptx/model.lp").split("\n\n")
    assert [it for it in paragraphs if not re.match(r"% \[[A-Z][^]]+\]", it)] == []


def test_each_instruction_reads_back_as_it_is_spelt():
    for test in map(case, CASES):
        for instr in test.instructions:
            (again,) = parsed(f"{spell(instr)}; {instr.label or 'END'}:").instructions
            assert spell(again) == spell(instr)


@pytest.mark.parametrize(
    "threads",
    [
        ("bar.sync 0; bar.sync 1", "bar.sync 1; bar.sync 0"),
        ("bar.sync 0, 0, 3", "bar.sync 0, 0, 3"),
        ("bar.sync 0, 0, 2",) * 3,
        ("barrier.cluster.wait",),
        ("SPIN:; ld.relaxed.gpu r0, f; beq r0, 0, SPIN",),
    ],
)
def test_threads_that_wait_for_ever_have_no_outcome_but_can_race(threads):
    test = parsed(f"st x, 1; {threads[0]}", *threads[1:], "st x, 2", places=ONE_CTA)
    result = checking.check(test)
    assert (result.outcomes, result.racy) == ([], True)
    assert "waits for ever" in result.warnings[0]


def test_nothing_runs_after_a_barrier_that_never_completes():
    never = f"SPIN:; ld.relaxed.gpu r0, f; beq r0, 0, SPIN; {SYNC}"
    assert not has_race(parsed(never, f"{SYNC}; st x, 1", "st x, 2", places=ONE_CTA))


@pytest.mark.parametrize(
    "loop",
    ["AGAIN:; add r0, r0, 1; blt r0, 3, AGAIN", "AGAIN:; atom.add r0, x, 1; blt r0, 3, AGAIN"],
)
def test_a_loop_that_was_cut_proves_nothing(loop):
    result = checking.check(parsed(loop, claim="exists (P0:r0 == 3)"))
    assert (result.verdict, result.racy) == ("unknown", None)
    assert checking.check(parsed(loop.replace("3", "1"), claim="forall (P0:r0 == 1)")).status == 0


def interleaved(test):
    """The final states of all interleavings. Each barrier is for a whole CTA."""
    threads, terms = test.threads, final_terms(test).values()
    waiting, seen = [((0,) * len(threads), frozenset())], set()
    while waiting:
        if (state := waiting.pop()) in seen:
            continue
        seen.add(state)
        places, values = state[0], dict(state[1])
        ready = {
            at: it.instructions[places[at]]
            for at, it in enumerate(threads)
            if places[at] < len(it.instructions)
        }
        if not ready:
            yield tuple(values.get(it if isinstance(it, Register) else it.name, 0) for it in terms)
        for at, instr in ready.items():
            cta = [own for own in ready if threads[own].place == threads[at].place]
            if instr.kind != "cbar":
                moves = {at: step(threads[at], places[at], after := dict(values))}
            elif all(ready[own].kind == "cbar" for own in cta):
                moves, after = {own: places[own] + 1 for own in cta}, values
            else:
                continue
            moved = tuple(moves.get(own, it) for own, it in enumerate(places))
            waiting.append((moved, frozenset(it for it in after.items() if it[1])))


def step(thread, place, values):
    """Executes one instruction on the values, and gives the next one's place."""
    instr = thread.instructions[place]
    operands = [
        values.get(Register(thread.number, it), 0) if isinstance(it, str) else it
        for it in instr.operands
    ]
    if instr.kind == "branch" and getattr(operator, instr.operation)(*operands):
        return dict(thread.labels)[instr.label]
    old = values.get(instr.reference, 0)
    if instr.writes and (instr.operation != "cas" or old == operands[0]):
        values[instr.reference] = operands[-1] + old * (instr.operation == "add")
    if instr.register:
        values[Register(thread.number, instr.register)] = old
    return place + 1


def test_sequential_outcomes_are_those_of_a_search_of_all_interleavings():
    for test in map(random_test, range(25)):
        strong, allowed = (
            {tuple(it.values()) for it in outcomes(test, sequential=own)} for own in (True, False)
        )
        assert set() < strong == {*interleaved(test)} <= allowed, test.name


def test_about_half_of_the_random_tests_race():
    assert random_text(7) == random_text(7) != random_text(8)
    assert 14 <= sum(has_race(random_test(it)) for it in range(40)) <= 26


def test_a_race_may_need_an_execution_that_no_interleaving_gives():
    threads = (
        f"st.relaxed.gpu {a}, 1; fence.gpu; ld.relaxed.gpu r0, {b}; bne r0, 0, OUT; st x, 1; OUT:"
        for a, b in ("fg", "gf")
    )
    assert has_race(test := parsed(*threads)) and not has_race(test, sequential=True)


def test_a_race_by_aliases_alone_can_be_left_out():
    test = parsed("st.relaxed.gpu x, 1", "st.relaxed.gpu y, 1", start="y @ generic aliases x")
    assert has_race(test) and not has_race(test, weak_or_out_of_scope=True)
    assert has_race(case("atomics out of scope"), weak_or_out_of_scope=True)


def test_a_kernel_has_a_warp_for_each_thread_and_an_array_for_each_register():
    kernel = as_kernel(case("a barrier waits for a spin"))
    assert kernel.launch == {
        "grid": 2,
        "block": 64,
        "arrays": ["memory=i32[2]:zeros", "P0_r0=i32[1]:out", "P1_r0=i32[1]:out"],
        "params": ["ptr:memory", "ptr:P0_r0", "ptr:P1_r0"],
    }
    assert kernel.elements["x"] == ("memory", 1)
    assert "ld.acquire.gpu.global.b32 %r0, [%memory+0];" in kernel.text


@pytest.mark.parametrize(
    ("name", "words"),
    [("gpu scope between GPUs", "GPUs"), ("alias fence", "aliases"), ("one proxy", "surface")],
)
def test_what_no_kernel_can_be_is_named(name, words):
    with pytest.raises(NoKernel, match=words):
        as_kernel(case(name))


@pytest.mark.nvcc
def test_ptxas_accepts_the_kernels(tmp_path):
    names = ("cluster barrier", "arrive releases", "lock by cas", "through a red")
    for test in [*map(case, names), *map(random_test, range(8))]:
        (file := tmp_path / "a.ptx").write_text(as_kernel(test).text)
        command = [shutil.which("ptxas"), "-arch=sm_90a", file, "-o", tmp_path / "a.cubin"]
        subprocess.run(command, check=True)
