"""Prints docs/instructions.md from the lowerings' own descriptions."""

import re
from collections import defaultdict

import warpproof.frontend.gcn.lower as gcn
import warpproof.frontend.ptx.lower as ptx
from warpproof.frontend.gcn.statement import LOWERINGS as PATTERNS
from warpproof.frontend.ptx.statement import LOWERINGS

HEAD = """# Supported instructions

<!-- `make docs` writes this page from the code. -->

The parser accepts all of PTX. An instruction or modifier that is not listed here gives
`unsupported`, with its line, if a thread can reach it. See also the [limits](limits.md)."""
AMD = "Each may have `_e32`, `_e64`, `_sdwa` or `_dpp`. [AMD](amd.md) describes the model."


def section(title: str, rows: list[tuple[list[str], str | None]]) -> str:
    lines = [f"| {' '.join(f'`{it}`' for it in opcodes)} | {forms} |" for opcodes, forms in rows]
    return "\n".join([f"### {title}\n", "| instructions | forms |", "| --- | --- |", *lines])


def sections(families, lowerings) -> list[str]:
    opcodes = defaultdict(list)
    for opcode, lowering in lowerings.items():
        opcodes[lowering].append(braced(opcode))
    return [
        section(
            re.sub(r"^Lowers (.)", lambda match: match[1].upper(), family.__doc__).rstrip("."),
            [
                (names, description.__doc__)
                for description, names in opcodes.items()
                if description.__module__ == family.__name__
            ],
        )
        for family in families
    ]


def braced(pattern: str) -> str:
    """As a shell would write it."""
    pattern = re.sub(
        r"\\d\+", "K", pattern.replace("(?:", "(").replace("()", "").replace("\\2", "N")
    )
    return pattern.translate(str.maketrans("(|)", "{,}")).replace("}?", ",}")


def main() -> None:
    calls = (
        "Calls do not recurse. "
        "An indirect one reaches a function of the module that has the call's parameters."
    )
    control = section("Control", [(list(ptx.CONTROL), calls)])
    branches = section(
        "Branches", [(["s_branch", "s_cbranch_{scc0,scc1,vccz,vccnz,execz,execnz}"], "Not calls.")]
    )
    print(HEAD, "## PTX", *sections(ptx.FAMILIES, LOWERINGS), control, sep="\n\n", end="\n\n")
    print("## gfx942", AMD, *sections(gcn.FAMILIES, PATTERNS), branches, sep="\n\n")


if __name__ == "__main__":
    main()
