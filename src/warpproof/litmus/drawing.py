"""Draws an execution as text, as DOT and as SVG."""

from itertools import groupby, pairwise
from xml.etree import ElementTree

from warpproof.litmus.results import Edge, Execution, Operation

_STYLES = {
    "reads-from": ("rf", "#1a7f37"),
    "modification order": ("mo", "#9a6700"),
    "coherence order": ("co", "#9a6700"),
    "from-reads": ("fr", "#bc4c00"),
    "location-ordered": ("lo", "#0969da"),
    "causality order": ("cause", "#0969da"),
    "base causality order": ("base", "#0969da"),
    "Fence-SC order": ("sc", "#bf3989"),
    "program order": ("po", "#57606a"),
    "dependency": ("dep", "#57606a"),
    "synchronizes-with": ("sw", "#8250df"),
    "race": ("race", "#cf222e"),
}
_ORDERS = ("location-ordered", "modification order", "coherence order", "causality order")
_GREY = "#8c959f"
_CHARACTER, _ROW, _BOX, _GAP, _MARGIN = 7.3, 96, 36, 170, 80


def _label(op: Operation) -> str:
    return f"{op.name}  {op.text}" + ("" if op.value is None else f"  (reads {op.value})")


def _threads(execution: Execution) -> list[list[Operation]]:
    return [list(own) for _, own in groupby(execution.operations, lambda op: op.thread)]


def _shown(execution: Execution) -> list[Edge]:
    """The cycle and what synchronizes, or else each edge that two of its kind do not imply."""
    edges = execution.edges
    if execution.cycle:
        return execution.cycle + [it for it in edges if it.relation == "synchronizes-with"]
    known = {(it.source, it.target, it.relation) for it in edges}
    names = [it.name for it in execution.operations]

    def is_implied(source: str, target: str, relation: str) -> bool:
        is_order = relation in _ORDERS
        paths = ({(source, it, relation), (it, target, relation)} for it in names)
        return is_order and any(path <= known for path in paths)

    return [it for it in edges if not is_implied(it.source, it.target, it.relation)]


def text(execution: Execution) -> list[str]:
    def arrow(edge: Edge) -> str:
        back = "<" if edge.relation == "race" else ""
        line = f"{edge.source} {back}--{edge.relation}--> {edge.target}"
        return f"{line}  ({edge.reason})" if edge.reason else line

    edges = [it for it in _shown(execution) if it not in execution.cycle]
    edges.sort(key=lambda edge: list(_STYLES).index(edge.relation))
    lines = [*map(_label, execution.operations), *map(arrow, edges)]
    return lines + [f"cycle: {arrow(it)}" for it in execution.cycle]


def dot(execution: Execution, title: str) -> str:
    def quoted(text: str) -> str:
        escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        return f'"{escaped}"'

    lines = [f"label={quoted(title)}", "labelloc=t", "node [shape=box, fontname=monospace]"]
    for thread in _threads(execution):
        lines.append(f'subgraph "cluster {thread[0].thread}" {{ label="thread {thread[0].thread}"')
        lines += [f'  "{it.name}" [label={quoted(_label(it))}]' for it in thread]
        lines += [f'  "{a.name}" -> "{b.name}" [color="{_GREY}"]' for a, b in pairwise(thread)]
        lines.append("}")
    for edge in _shown(execution):
        short, colour = _STYLES[edge.relation]
        style = f'label={short}, color="{colour}", fontcolor="{colour}", constraint=false'
        style += ", penwidth=3" * (edge in execution.cycle) + ", dir=both" * (short == "race")
        lines.append(f'"{edge.source}" -> "{edge.target}" [{style}]')
    return "digraph {\n" + "".join(f"  {it}\n" for it in lines) + "}\n"


def _route(source: complex, target: complex, box: float, rank: int) -> tuple[complex, ...]:
    """A curve from the side of one box to the side of another. Each relation has its own height."""
    across, height = (target - source).real, 5j * (rank - 2.5)
    side = box / 2 if across > 0 else -box / 2
    start, end = source + side + height, target + (-side if across else side) + height
    if not across:
        return start, (start + end) / 2 - 50 - 15 * rank, end
    passes_a_column = abs(across) > 1.5 * (box + _GAP)
    return start, (start + end) / 2 + (_ROW if passes_a_column else 14) * side * 2j / box, end


def svg(execution: Execution, title: str) -> str:
    """A column for each thread, with program order running down it."""
    threads, edges = _threads(execution), _shown(execution)
    box = 16 + _CHARACTER * max(len(_label(it)) for it in execution.operations)
    centres = {
        op.name: complex(_MARGIN + box / 2 + column * (box + _GAP), 1.4 * _ROW + row * _ROW)
        for column, thread in enumerate(threads)
        for row, op in enumerate(thread)
    }
    styles = {name: it for name, it in _STYLES.items() if any(e.relation == name for e in edges)}
    legend = [(f"{short}: {name}", it) for name, (short, it) in styles.items() if short != name]
    widest = _CHARACTER * max(len(title), sum(len(words) + 2 for words, _ in legend))
    width = round(2 * _MARGIN + max(len(threads) * (box + _GAP) - _GAP, widest))
    height = round((max(map(len, threads)) + 1.5) * _ROW)
    root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
    root.attrib |= {"viewBox": f"0 0 {width} {height}", "width": str(width)}
    root.attrib |= {"font-family": "monospace", "font-size": "12"}

    def add(tag: str, words: str | None = None, **attributes: object) -> None:
        spelt = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        ElementTree.SubElement(root, tag, spelt).text = words

    def write(words: str, at: complex, **attributes: object) -> None:
        add("text", words, x=round(at.real), y=round(at.imag) + 4, **attributes)

    def points(*corners: complex) -> str:
        return " ".join(f"{it.real:.0f},{it.imag:.0f}" for it in corners)

    def arrow(start: complex, bend: complex, end: complex, colour: str, stroke: int) -> None:
        path = f"M{points(start)} Q{points(bend, end)}"
        add("path", d=path, fill="none", stroke=colour, stroke_width=stroke)
        back = 10 * (bend - end) / abs(bend - end)
        head = points(end, end + back * (1 + 0.45j), end + back * (1 - 0.45j))
        add("polygon", points=head, fill=colour)

    add("rect", width=width, height=height, fill="white")
    write(title, complex(_MARGIN, 24), font_weight="bold")
    left = float(_MARGIN)
    for words, colour in legend:
        write(words, complex(left, 48), fill=colour)
        left += _CHARACTER * (len(words) + 2)
    for thread in threads:
        for above, below in pairwise(centres[it.name] for it in thread):
            arrow(above + 0.5j * _BOX, (above + below) / 2, below - 0.5j * _BOX, _GREY, 1)
    for operation in execution.operations:
        corner = centres[operation.name] - complex(box, _BOX) / 2
        place = {"x": round(corner.real), "y": round(corner.imag), "width": round(box)}
        add("rect", None, **place, height=_BOX, rx=4, fill="#f6f8fa", stroke=_GREY)
        write(_label(operation), centres[operation.name], text_anchor="middle")
    for edge in edges:
        short, colour = _STYLES[edge.relation]
        rank = list(styles).index(edge.relation)
        start, bend, end = _route(centres[edge.source], centres[edge.target], box, rank)
        arrow(start, bend, end, colour, 3 if edge in execution.cycle else 1)
        along = 0.2 + 0.06 * rank  # edges cross at their middles, so labels keep away from there
        at = (1 - along) ** 2 * start + 2 * along * (1 - along) * bend + along**2 * end
        halo = {"stroke": "white", "stroke_width": 4, "paint_order": "stroke"}
        write(short, at, fill=colour, text_anchor="middle", **halo)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
