"""Reports as JUnit XML, for CI systems."""

import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from warpproof.findings import FAULT, PROVED, Report
from warpproof.report import text
from warpproof.runtime.atomic_write import written

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class JUnit:
    """The counts come first in the file, so the cases wait on disk until `write`."""

    def __init__(self, path: Path) -> None:
        self._path, self._seconds, self._counts = path, 0.0, Counter[str]()
        self._cases = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115

    def add(self, report: Report) -> None:
        file = report.file or "warpproof"
        case = ElementTree.Element(
            "testcase", name=report.name, classname=file, file=file, time=f"{report.seconds:.3f}"
        )
        if report.status == PROVED:
            detail = ElementTree.SubElement(case, "system-out")
        else:  # having no answer is not `skipped`, which CI would let pass
            tag = "failure" if report.status == FAULT else "error"
            detail = ElementTree.SubElement(case, tag, type=report.verdict, message=report.summary)
        detail.text = text.report(report)
        self._counts[detail.tag] += 1
        self._seconds += report.seconds
        self._cases.write(f"{_NOT_XML.sub('?', ElementTree.tostring(case, 'unicode'))}\n".encode())

    def write(self) -> None:
        totals = (
            f'name="warpproof" tests="{self._counts.total()}" failures="{self._counts["failure"]}" '
            f'errors="{self._counts["error"]}" time="{self._seconds:.3f}"'
        )
        self._cases.seek(0)
        with written(self._path) as file:
            file.write(b'<?xml version="1.0" encoding="utf-8"?>\n')
            file.write(f'<testsuites {totals}>\n<testsuite {totals} skipped="0">\n'.encode())
            shutil.copyfileobj(self._cases, file)
            file.write(b"</testsuite>\n</testsuites>\n")

    def close(self) -> None:
        self._cases.close()
