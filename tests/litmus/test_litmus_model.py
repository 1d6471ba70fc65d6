"""The memory model: its rules, and the tests that pin each of them down."""

import itertools
import re

import pytest
from clingo import ast
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from scripts import litmus_cts, litmus_valid_usage
from tests.support import ROOT
from tests.support.randomness import examples
from warpproof import check_litmus
from warpproof.litmus import checking, reading, solver
from warpproof.litmus.vulkan import facts
from warpproof.litmus.vulkan.executions import VulkanExecutions

FILES = sorted((ROOT / "tests" / "litmus" / "vulkan").glob("*.test"))
EXAMPLES = sorted((ROOT / "examples" / "litmus").iterdir())


@pytest.mark.parametrize("file", FILES + EXAMPLES, ids=lambda file: file.stem)
def test_claims_hold_and_fail_when_reversed(file):
    result, test = check_litmus(file), reading.read(file)
    assert (result.verdict, result.warnings) == ("holds" if test.claims else "listed", [])
    opposite = tuple(replace(it, satisfiable=not it.satisfiable) for it in test.claims)
    answers = checking.check(replace(test, claims=opposite)).answers
    assert [it.verdict for it in answers] == ["fails"] * len(test.claims)


def claims_hold(test):
    executions = VulkanExecutions(test)
    return all(
        executions.exists(claim.chains, f"claimed({at})", *["consistent"] * claim.consistent)
        == claim.satisfiable
        for at, claim in enumerate(test.claims)
    )


def three_writes_have_six_orders():
    test = reading.parse("".join(f"NEWTHREAD\nst.atom.scopedev.sc0 x = {n}\n" for n in "123"), "")
    behaviours = [own for event, _, it in test.events() for own in facts.behaviour(event, it)]
    return (
        len(list(solver.Solver([*facts.layout(test), *behaviours], "vulkan/model.lp").answers([])))
        == 6
    )


def test_each_rule_matters(monkeypatch):
    statements = []
    ast.parse_string(solver.source("vulkan/model.lp"), statements.append)
    rules = [str(it) for it in statements if it.ast_type == ast.ASTType.Rule]
    assert len(rules) > 60 and three_writes_have_six_orders()
    tests, source, idle = list(map(reading.read, FILES)), solver.source, []
    for rule in rules:
        rest = "\n".join(it for it in rules if it != rule) + "\n"
        monkeypatch.setattr(
            solver,
            "source",
            lambda name, rest=rest: rest if name == "vulkan/model.lp" else source(name),
        )
        if changed := next((it for it in tests if not claims_hold(it)), None):
            tests.sort(key=lambda test: test is not changed)  # it may well catch the next rule too
        elif three_writes_have_six_orders():
            idle.append(rule)
    assert idle == []


def test_each_rule_names_its_section():
    _, *paragraphs = solver.source("vulkan/model.lp").split("\n\n")
    assert [it for it in paragraphs if not re.match(r"% \[[A-Z][^]]+\]", it)] == []


SETS = [it for size in (1, 2, 3) for it in itertools.combinations(range(3), size)]
SEMANTICS = st.sampled_from(["".join(f".semsc{it}" for it in classes) for classes in SETS[2:]])


@examples(20)
@given(st.tuples(*[st.tuples(SEMANTICS, SEMANTICS)] * 3))
def test_the_sets_of_storage_classes_that_are_left_out_add_nothing(semantics):
    def ordered(test, sets):
        behaviours = [own for event, _, it in test.events() for own in facts.behaviour(event, it)]
        statements = [*facts.layout(test, sets), *behaviours, "#show happens_before/2"]
        return {
            frozenset(str(it).split())
            for it in solver.Solver(statements, "vulkan/model.lp").answers([])
        }

    text = "".join(
        f"NEWTHREAD\nld.atom.acq.semvis.scopedev.sc{at}{acquired} {'xyz'[at]}\n"
        f"st.atom.rel.semav.scopedev.sc{(at + 1) % 3}{released} {'yzw'[at]} = 1\n"
        for at, (acquired, released) in enumerate(semantics)
    )
    assert ordered(test := reading.parse(text, ""), None) == ordered(test, SETS)


@st.composite
def programs(draw, locations):
    """Five atomics of device scope, as (kind, location, value) for each thread."""
    threads = [[] for _ in range(draw(st.integers(2, 3)))]
    for value in range(1, 6):
        step = (draw(st.sampled_from(["ld", "st", "rmw"])), draw(st.sampled_from(locations)), value)
        threads[value % len(threads)].append(step)
    return threads


def interleavings(threads):
    owners = [at for at, thread in enumerate(threads) for _ in thread]
    for order in set(itertools.permutations(owners)):
        memory, seen, steps = {"x": 0, "y": 0}, [[] for _ in threads], list(map(iter, threads))
        for at in order:
            kind, name, value = next(steps[at])
            seen[at] += [memory[name]] * (kind != "st")
            memory[name] = memory[name] if kind == "ld" else value
        yield tuple(itertools.chain(*seen))


@pytest.mark.parametrize("locations", ["x", "xy"])
@examples(15)
@given(data=st.data())
def test_the_model_allows_every_interleaving_and_for_one_location_no_more(locations, data):
    threads = data.draw(programs(locations))
    spelling = {"ld": "{0}", "st": "{0} = {1}", "rmw": "{0} = 99 {1}"}
    text = "".join(
        "NEWWG\nNEWTHREAD\n"
        + "".join(
            f"{kind}.atom.scopedev.sc0 {spelling[kind].format(*rest)}\n" for kind, *rest in thread
        )
        for thread in threads
    )
    allowed, strong = (
        {
            tuple(outcome.values.values())
            for outcome in VulkanExecutions(reading.parse(text, ""), *parts).outcomes(True)
        }
        for parts in ([], ["vulkan/interleaving.lp"])
    )
    assert strong == set(interleavings(threads))
    assert strong == allowed if locations == "x" else strong <= allowed


CASES = [
    "message_passing.ext.u32.noncoherent.fence_fence.atomicwrite.device.payload_local.image"
    ".guard_local.buffer.comp",
    "message_passing.ext.u32.coherent.control_and_memory_barrier.atomicwrite.subgroup"
    ".payload_local.workgroup.guard_local.buffer.comp",
    "write_after_read.ext.u32.noncoherent.atomic_atomic.atomicrmw.queuefamily.payload_local.buffer"
    ".guard_local.workgroup.comp",
    "transitive.noncoherent.atomic_fence.payload_local.buffer.guard_local.image.transvis",
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.split(".")[0])
def test_a_cts_case_is_guaranteed_but_not_with_the_wrong_storage_class(case):
    def verdicts(program):
        texts = litmus_cts.claims(case, program)
        return {checking.check(reading.parse(it, "")).verdict for it in texts}

    for program in litmus_cts.rebuild(f"dEQP-VK.memory_model.{case}"):
        assert verdicts(program) == {"holds"}
        assert verdicts(re.sub(r"semsc\d", "semsc3", program)) == {"fails"}


@pytest.mark.parametrize("case", [CASES[0], CASES[3]], ids=lambda case: case.split(".")[0])
def test_the_early_read_of_a_cts_case_races_but_changes_no_value(case):
    for program in litmus_cts.rebuild(f"dEQP-VK.memory_model.{case}"):
        texts = litmus_cts.early_read_claims(program)
        assert [checking.check(reading.parse(it, "")).verdict for it in texts] == ["holds"] * 2


def test_the_reader_accepts_just_what_the_valid_usage_rules_do():
    answers = {it: litmus_valid_usage.reader_accepts(it) for it in litmus_valid_usage.uses()}
    judged = {it: accepts for it, accepts in answers.items() if accepts is not None}
    assert len(judged) > 3000
    assert [
        it for it, own in judged.items() if own == bool(litmus_valid_usage.broken_rules(it))
    ] == []
