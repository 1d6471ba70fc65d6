"""Reads and writes the `.test` format of Khronos's Vulkan-MemoryModel repository."""

import re

from msgspec.structs import replace

from warpproof.findings import InputError
from warpproof.litmus.claims import Claim, Comparison, Connective
from warpproof.litmus.parsing import number, quoted
from warpproof.litmus.program import Instruction, Test, Thread
from warpproof.litmus.vulkan.mnemonics import decode, spell

_LEVELS = ("NEWQF", "NEWWG", "NEWSG")
_CLAIM = re.compile(r"(SATISFIABLE|NOSOLUTION)\s+(NOCHAINS\b)?(.*)")
_SIZE = re.compile(r"#(dr|rs)(=<|<=|>=|!=|=|<|>)([0-9]+)")
_OPERANDS = re.compile(r"([A-Za-z_]\w*)\s*(?:=(.+))?")


def parse(text: str, name: str) -> Test:
    place = [0, 0, 0]
    threads: list[Thread] = []
    claims, aliases, dependencies = [], [], []
    numbered: set[int] = set()
    is_open = False
    for line, raw in enumerate(text.split("\n"), 1):
        content = raw.partition("//")[0].strip()
        try:
            match content.split():
                case []:
                    pass
                case [level] if level in _LEVELS:
                    place[_LEVELS.index(level)] += 1
                    is_open = False
                case ["NEWTHREAD", *label] if len(label) < 2:
                    following = threads[-1].number + 1 if threads else 0
                    own = number(label[0]) if label else following
                    threads.append(Thread(own, (place[0], place[1], place[2]), ()))
                    numbered.update(map(number, label))
                    is_open = True
                case ["SLOC", first, second]:
                    aliases.append((first, second))
                case ["SSW", first, second]:
                    dependencies.append((number(first), number(second)))
                case ["SATISFIABLE" | "NOSOLUTION", *_]:
                    claims.append(_claim(content, line))
                case ["SLOC" | "SSW" | "NEWTHREAD" | "NEWSG" | "NEWWG" | "NEWQF" as word, *_]:
                    raise InputError(f"{word} has the wrong number of operands")
                case [mnemonic, *operands]:
                    instr = _instruction(mnemonic, " ".join(operands), line)
                    if not is_open:
                        raise InputError("an instruction needs a NEWTHREAD before it")
                    instructions = (*threads[-1].instructions, instr)
                    threads[-1] = replace(threads[-1], instructions=instructions)
        except InputError as error:
            raise InputError(f"{name}:{line}: {error}") from None
    if unnamed := sorted({it for pair in dependencies for it in pair} - numbered):
        raise InputError(f"{name}: SSW names thread {unnamed[0]}, but no NEWTHREAD has that number")
    return Test(name, tuple(threads), tuple(claims), tuple(aliases), tuple(dependencies))


def _instruction(mnemonic: str, operands: str, line: int) -> Instruction:
    instr = decode(set(mnemonic.split(".")), line)
    if instr.kind == "cbar":
        if not operands:
            raise InputError("a control barrier needs its instance's number")
        return replace(instr, barrier=number(operands))
    if not (instr.reads or instr.writes):
        if operands:
            raise InputError(f"`{instr.kind}` takes no operands")
        return instr
    found = _OPERANDS.fullmatch(operands)
    values = [number(value) for value in (found[2] or "").split()] if found else []
    is_whole = len(values) == instr.reads + instr.writes or (instr.kind == "ld" and not values)
    if not found or not is_whole:
        shape = {"ld": "`x` or `x = 1`", "st": "`x = 1`", "rmw": "`x = 1 2`"}[instr.kind]
        raise InputError(f"write the operands of `{instr.kind}` as {shape}")
    expected = values.pop(0) if instr.reads and values else None
    return replace(instr, reference=found[1], expected=expected, operands=tuple(values))


def _claim(text: str, line: int) -> Claim:
    if not (found := _CLAIM.fullmatch(text)):
        raise InputError("a claim needs a condition")
    if found[3].count("(") != found[3].count(")"):
        raise InputError("the parentheses do not match")
    consistent, sizes = False, []
    for part in found[3].split("&&"):
        term = "".join(part.split()).lstrip("(").rstrip(")")
        if term == "consistent[X]":
            consistent = True
        elif size := _SIZE.fullmatch(term):
            relation = size[2].replace("=<", "<=")
            sizes.append(Comparison("#dr" if size[1] == "dr" else "#rs", relation, number(size[3])))
        else:
            raise InputError(f"{quoted(term)} is not `consistent[X]`, or a size such as `#dr=0`")
    condition = Connective("and", tuple(sizes))
    return Claim(text, found[1] == "SATISFIABLE", condition, consistent, not found[2], line)


def write(test: Test) -> str:
    """The text of a test whose threads are in the order of their places."""
    lines = []
    previous = None
    for thread in test.threads:
        for depth, level in enumerate(_LEVELS, 1):
            if thread.place[:depth] != previous[:depth] if previous else depth > 1:
                lines.append(level)
        lines.append(f"NEWTHREAD {thread.number}" if test.dependencies else "NEWTHREAD")
        lines += map(spell, thread.instructions)
        previous = thread.place
    lines += [f"SLOC {first} {second}" for first, second in test.aliases]
    lines += [f"SSW {first} {second}" for first, second in test.dependencies]
    return "\n".join(lines + [claim.text for claim in test.claims]) + "\n"
