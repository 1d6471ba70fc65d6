"""Writes a PTX litmus test as one kernel, with its launch.

Each thread is lane 0 of a warp of its own, and every other lane exits at once. The locations are
the elements of `memory`. A register that is set, say r1 of thread 0, ends in the array `P0_r1`.
"""

import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import warpproof
from tests.support import HEADER
from warpproof.litmus.claims import Register
from warpproof.litmus.program import Scope
from warpproof.litmus.ptx.executions import final_terms
from warpproof.litmus.ptx.mnemonics import mnemonic

WARP, BARRIERS, LARGEST_CLUSTER = 32, 16, 8
_COMPUTE = {"copy": "mov.b32", "add": "add.s32", "sub": "sub.s32", "mul": "mul.lo.s32"}


class NoKernel(Exception):
    """Why one kernel cannot be this test."""


@dataclass(frozen=True)
class Kernel:
    text: str
    launch: dict
    """`grid`, `block`, `arrays` and `params`, as `warpproof.analyze` takes them."""
    elements: dict
    """For each name in an outcome, the array and the index that hold its value."""

    def analyze(self, **options):
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "litmus.ptx")).write_text(self.text)
            return warpproof.analyze(file, **self.launch, **options)


def as_kernel(test):
    _refuse(test)
    ctas, clusters = defaultdict(list), defaultdict(list)
    for thread in test.threads:
        ctas[thread.place].append(thread)
    for place in ctas:
        clusters[place[: Scope.SYS - Scope.CLUSTER]].append(place)
    cluster, warps = (max(map(len, it.values())) for it in (clusters, ctas))
    if cluster > LARGEST_CLUSTER:
        raise NoKernel(f"a cluster has more than {LARGEST_CLUSTER} CTAs")
    locations = sorted({it.reference for it in test.instructions} - {""})
    elements = {name: ("memory", at) for at, name in enumerate(locations)}
    outputs = {name: it for name, it in final_terms(test).items() if isinstance(it, Register)}
    elements |= {name: (name.replace(":", "_"), 0) for name in outputs}

    dispatch, bodies = [], []
    for at, places in enumerate(clusters.values()):
        for block, place in enumerate(places, at * cluster):
            barriers = _barriers(ctas[place])
            for warp, thread in enumerate(ctas[place]):
                label, lane = f"P{thread.number}", WARP * (block * warps + warp)
                dispatch.append(f"setp.eq.u32 %p, %id, {lane}; @%p bra {label};")
                kept = [it.name for it in outputs.values() if it.thread == thread.number]
                bodies += [f"{label}:", *_body(thread, locations, barriers, kept)]

    values = [test.initially(it) for it in locations] or [0]
    start = f"in={','.join(map(str, values))}" if any(values) else "zeros"
    arrays = {"memory": f"i32[{len(values)}]:{start}"}
    arrays |= {elements[name][0]: "i32[1]:out" for name in outputs}
    registers = sorted({name for it in test.threads for name in _registers(it)})
    lines = [
        f".visible .entry litmus({', '.join(f'.param .u64 {it}' for it in arrays)})",
        *[f".reqnctapercluster {cluster}"] * (cluster > 1),
        "{",
        ".reg .pred %p; .reg .b64 %memory, %output; .reg .b32 %id, %block, %size, %negated;",
        *(f".reg .b32 %{it};" for it in registers),
        "ld.param.u64 %memory, [memory]; cvta.to.global.u64 %memory, %memory;",
        "mov.u32 %id, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %size, %ntid.x;",
        "mad.lo.u32 %id, %block, %size, %id;",
        *dispatch,
        "ret;",
        *bodies,
        "}",
    ]
    launch = {
        "grid": len(clusters) * cluster,
        "block": WARP * warps,
        "arrays": [f"{name}={it}" for name, it in arrays.items()],
        "params": [f"ptr:{name}" for name in arrays],
    }
    return Kernel(HEADER + "".join(f"{it}\n" for it in lines), launch, elements)


def _refuse(test):
    instructions = test.instructions
    names = {it.reference for it in instructions} - {""}
    if len({it.instance(Scope.GPU) for it in test.threads}) > 1:
        raise NoKernel("it runs on several GPUs")
    if any(it.proxy not in ("generic", "alias") for it in instructions):
        raise NoKernel("it uses a texture, surface or constant proxy")
    if len({*map(test.location, names)}) < len(names):
        raise NoKernel("it uses aliases")
    if any(it.kind == "rmw" and it.acquire and not it.register for it in instructions):
        raise NoKernel("PTX has no `red` that acquires")


def _registers(thread):
    used = (name for it in thread.instructions for name in (it.register, *it.operands))
    return sorted({it for it in used if it and isinstance(it, str)})


def _barrier(thread, instr):
    """Which barrier of its CTA an instruction uses."""
    name = instr.operands[0] if instr.operands else 0
    if any(it.register == name for it in thread.instructions):
        raise NoKernel("a barrier's name is computed")
    return instr.barrier, dict(thread.registers).get(name, 0) if isinstance(name, str) else name


def _barriers(threads):
    """The operands of each barrier of one CTA."""
    uses = defaultdict(list)
    for thread in threads:
        for at, instr in enumerate(thread.instructions):
            if instr.kind == "cbar" and instr.scope == Scope.CTA:
                uses[_barrier(thread, instr)].append((thread, at, instr))
    if len(uses) > BARRIERS:
        raise NoKernel(f"a CTA has more than {BARRIERS} barriers")
    return {it: f"{at}{_count(own, threads)}" for at, (it, own) in enumerate(uses.items())}


def _count(uses, threads):
    """A barrier with a count of threads is not released by one that exits instead."""
    users = Counter(thread for thread, _, _ in uses)
    if quorum := uses[0][2].quorum:
        if quorum > len(threads):
            raise NoKernel("a barrier counts more threads than its CTA has")
        return f", {WARP * quorum}"
    if len(users) == len(threads) and all(instr.acquire for _, _, instr in uses):
        return ""
    if len({*users.values()}) > 1 or any(_is_jumped(thread, at) for thread, at, _ in uses):
        raise NoKernel("a barrier for some of a CTA's threads is not used alike by them")
    return f", {WARP * len(users)}"


def _is_jumped(thread, position):
    labels = dict(thread.labels)
    jumps = ((at, labels[it.label]) for at, it in enumerate(thread.instructions) if it.label)
    return any(min(it) <= position < max(it) for it in jumps)


def _body(thread, locations, barriers, kept):
    prefix, start = f"P{thread.number}_", dict(thread.registers)
    yield from (f"mov.b32 %{it}, {start.get(it, 0)};" for it in _registers(thread))
    for at, instr in enumerate((*thread.instructions, None)):
        yield from (f"{prefix}at_{name}:" for name, own in thread.labels if own == at)
        if instr and instr.kind == "cbar" and instr.scope == Scope.CTA:
            name = "sync" if instr.acquire else "arrive"
            yield f"barrier.{name} {barriers[_barrier(thread, instr)]};"
        elif instr:
            yield _instruction(instr, locations, f"{prefix}at_{instr.label}")
    for name in kept:
        yield f"ld.param.u64 %output, [{prefix}{name}]; cvta.to.global.u64 %output, %output;"
        yield f"st.global.b32 [%output], %{name};"
    yield "ret;"


def _instruction(instr, locations, label):
    operands = [f"%{it}" if isinstance(it, str) else str(it) for it in instr.operands]
    result = [f"%{instr.register}"] if instr.register else []
    if instr.kind == "branch":
        test = f"setp.{instr.operation}.s32 %p, {', '.join(operands)}; @%p " if operands else ""
        return f"{test}bra {label};"
    if instr.kind == "compute":
        name = _COMPUTE.get(instr.operation, f"{instr.operation}.b32")
        return f"{name} {', '.join(result + operands)};"
    name, before = mnemonic(instr), ""
    if not instr.reference:
        return f"{name};"
    if instr.operation == "sub":
        before, operands = f"neg.s32 %negated, {operands[0]}; ", ["%negated"]
        name = name.replace(".sub", ".add")
    words = name.split(".")
    words.insert(len(words) - (instr.kind == "rmw"), "global")
    words.append("s32" if words[-1] == "add" else "b32")
    address = f"[%memory+{4 * locations.index(instr.reference)}]"
    return f"{before}{'.'.join(words)} {', '.join([*result, address, *operands])};"
