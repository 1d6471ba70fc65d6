"""The record of a campaign, a line for each batch, from which it can be resumed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from warpproof.findings import InputError
from warpproof.flesh.results import FleshFinding
from warpproof.flesh.suites import Suite
from warpproof.runtime.atomic_write import claim

NAME = "campaign.jsonl"
_FORMAT, _VERSION = "warpproof-flesh", 1
"""The version also changes when a seed comes to mean other tests."""


class _Stamp(Struct):
    format: str
    version: int


class Header(Struct, frozen=True):
    suite: Suite
    targets: dict[str, str]
    """Each one's version."""
    format: str = _FORMAT
    version: int = _VERSION


class Fault(Struct, frozen=True):
    test: int
    kind: str
    target: str
    symptom: str


class Batch(Struct, frozen=True):
    target: str
    tests: list[int]
    seconds: float
    traits: dict[str, int]
    faults: list[Fault]
    findings: list[FleshFinding]


class Journal:
    def __init__(self, path: Path, header: Header, resume: bool) -> None:
        self.path = path
        self.batches: list[Batch] = []
        if resume and path.stat().st_size:
            self._read(header)
        else:
            self.path.write_bytes(msgspec.json.encode(header) + b"\n")

    def _read(self, header: Header) -> None:
        data = self.path.read_bytes()
        whole = data[: data.rfind(b"\n") + 1]  # a last line may have been cut short
        first, *lines = whole.splitlines() or [b""]
        try:
            stamp = msgspec.json.decode(first, type=_Stamp)
            if (stamp.format, stamp.version) != (_FORMAT, _VERSION):
                raise InputError(
                    f"{self.path}: another version of warpproof wrote it; start afresh"
                )
            theirs = msgspec.json.decode(first, type=Header)
            self.batches = [msgspec.json.decode(it, type=Batch) for it in lines if it.strip()]
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InputError(f"{self.path}: this is not a campaign's record: {error}") from None
        if theirs.suite != header.suite:
            raise InputError(f"{self.path}: its language, seed or design is not this command's")
        if list(theirs.targets.items()) != list(header.targets.items()):
            targets = "; ".join(f"{name} ({it})" for name, it in theirs.targets.items())
            raise InputError(f"{self.path}: it is for other targets or versions: {targets}")
        if any(it.target not in header.targets for it in self.batches):
            raise InputError(f"{self.path}: a line names a target that the first does not")
        os.truncate(self.path, len(whole))

    def add(self, batch: Batch) -> None:
        with open(self.path, "ab", buffering=0) as file:
            file.write(msgspec.json.encode(batch) + b"\n")
        self.batches.append(batch)


@contextmanager
def journal_in(folder: Path, header: Header, resume: bool) -> Iterator[Journal]:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / NAME, "ab") as file:
        claim(file)
        yield Journal(folder / NAME, header, resume)
