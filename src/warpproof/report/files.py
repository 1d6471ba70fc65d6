"""Writes reports to the files that the user named: a page, a SARIF log, and a witness."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from warpproof.findings import InputError, Report, Witness
from warpproof.options import Options, path_of
from warpproof.runtime.atomic_write import write_file

_MOST_WITNESS_ELEMENTS = 1 << 27


def check_writable(sources: Sequence[Path], paths: Sequence[Path]) -> None:
    """Refuses now what would fail, or destroy something, after the work."""
    taken = [it.resolve() for it in sources]
    for path in paths:
        if path.resolve() in taken:
            raise InputError(f"{path}: this run reads that file, or writes it already")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"{path}: cannot write there")
        taken.append(path.resolve())


class Files(Struct):
    sources: Sequence[Path]
    """What is being checked."""
    html: Path | None = None
    sarif: Path | None = None
    witness: Path | None = None
    dump: Path | None = None

    def __post_init__(self) -> None:
        paths = (self.html, self.sarif, self.witness, self.dump)
        check_writable(self.sources, [it for it in paths if it is not None])

    @staticmethod
    def of(sources: Sequence[Path], options: Options) -> "Files":
        named = options.html, options.sarif, options.witness, options.dump_vcs
        return Files(sources, *map(path_of, named))

    def write(self, reports: list[Report]) -> None:
        if self.witness is not None:
            self._write_witness(self.witness, reports[0])
        if self.html is not None:
            from warpproof.report import page

            write_file(self.html, page.render(reports, self.sources).encode(errors="replace"))
        if self.sarif is not None:
            from warpproof.report import sarif

            fallback = self.sources[-1] if self.sources else None
            write_file(self.sarif, sarif.render(reports, fallback).encode(errors="replace"))

    def _write_witness(self, path: Path, report: Report) -> None:
        if report.witness is None:
            report.notes.append(f"There is no witness, so {path} was not written.")
            return
        snippet = f"import numpy\ndata = numpy.load({str(path)!r})\n{report.witness.snippet}"
        if (archive := _archive(report.witness, snippet)) is None:
            report.warnings.append(f"The arrays are too large to save, so {path} was not written.")
            return
        write_file(path, archive)
        report.notes.append(f"The witness is in {path}. To see it on a GPU:\n{snippet}")


def _archive(witness: Witness, snippet: str) -> bytes | None:
    import zipfile

    import numpy as np

    from warpproof.report.snippets import NARROW_FLOATS

    arrays, dtypes = {}, {"pred": "?"} | dict.fromkeys(NARROW_FLOATS, "f4")
    for name, spelling in witness.arrays.items():
        type, _, extents = spelling.rstrip("]").partition("[")
        shape = [int(extent) for extent in extents.split(",") if extent]
        if np.prod(shape, dtype=float) > _MOST_WITNESS_ELEMENTS:
            return None
        arrays[name] = np.zeros(shape, dtypes.get(type) or f"{type[0]}{int(type[1:]) // 8}")
    for name, values in witness.inputs.items():
        if name not in arrays:  # a symbolic parameter
            arrays[name] = np.array(list(values.values()))
        elif values:
            numbers = [float(it) if isinstance(it, str) else it for it in values.values()]
            arrays[name].put(list(values), np.array(numbers).astype(arrays[name].dtype))
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:  # any name may be a key
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
        archive.writestr("reproduce.py", snippet + "\n")
    return stream.getvalue()
