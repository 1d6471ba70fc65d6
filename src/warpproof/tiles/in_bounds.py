"""Asks `bounds` about a launch whose blocks fall into too many classes."""

from warpproof.exec.classes.survey import Survey
from warpproof.exec.record import Record
from warpproof.findings import InputError, Stop
from warpproof.graph.build import Graph
from warpproof.ir import layout
from warpproof.launch.model import (
    Family,
    Parameter,
    Pointer,
    Scalar,
    Shaped,
    ShapedLaunch,
    Structure,
)
from warpproof.runtime.budget import Budget


def prove_in_bounds(survey: Survey, budget: Budget) -> bool:
    """Whether every access is. A block that seems to have a bad one is run, and raises it."""
    from warpproof.bounds.proof import Proof

    launch, arrays = survey.launch, list(survey.inputs.arrays.values())
    if any(it.variable for it in arrays):
        return False
    declared = tuple(
        Shaped(f"a{at}", f"u{8 * it.width}", (str(it.length),)) for at, it in enumerate(arrays)
    )
    try:
        texts = tuple(_spelled(survey, it) for it in launch.parameters)
        shaped = ShapedLaunch(tuple(map(str, launch.grid)), texts, str(launch.dynamic_shared))
        subject = Family((), declared, (shaped,)), shaped, launch
        return Proof(survey.program, subject, Record(Graph(), budget), lambda _: False).run()
    except Stop as stop:
        if stop.witness and stop.witness.block:
            (x, y, z), (width, height, _) = stop.witness.block, launch.grid
            survey.run(survey.inputs, [x + width * (y + height * z)])
        return False
    except (InputError, RecursionError, OverflowError):
        return False


def _spelled(survey: Survey, parameter: Parameter) -> str:
    """What is not an integer or a pointer may be anything."""
    addresses = survey.inputs.addresses
    match parameter:
        case Pointer(name, offset):
            return f"ptr:a{list(addresses).index(name)}+{offset}"
        case Scalar(int(value), type) if not type or type[0] in "iu":
            for name, start in addresses.items():  # C++ gives a pointer as its bits
                if value >> layout.REGION_BITS == start >> layout.REGION_BITS:
                    return _spelled(survey, Pointer(name, value - start))
            return f"{type or 'int'}:{value}"
        case Structure(fields) if all(at is not None for at, _ in fields):
            return "struct:" + ",".join(f"{_spelled(survey, it)}@{at}" for at, it in fields)
    return "f32:0"
