"""Sends a case to another machine with its files, which are laid out there as they are here."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from warpproof.batch.dependencies import anchored
from warpproof.batch.work import Work, reworded, run, task_of
from warpproof.frontend.cuda.loading import is_cuda
from warpproof.launch.model import Case, Launch
from warpproof.runtime.tasks import Link, Task
from warpproof.runtime.text import MAX_FILE_BYTES


class Bundle(Struct, frozen=True):
    work: Work
    files: dict[Path, bytes]
    folders: list[Path]
    """Those that must exist even if empty. The first is the working folder."""
    absolute: dict[str, Path]
    """For each path in `work`."""

    def unpack(self, folder: str) -> Task:
        root = Path(folder).resolve()
        for path in {*self.folders, *(it.parent for it in self.files)}:
            _under(root, path).mkdir(parents=True, exist_ok=True)
        for path, data in self.files.items():
            _under(root, path).write_bytes(data)
        return task_of(self.work, partial(_run_there, replace(self, files={}), root))


def pack(work: Work, inputs: list[Path]) -> Bundle:
    files, subject = {}, work.item.subject
    for path in filter(os.path.isfile, inputs):
        with suppress(OSError), open(path, "rb") as file:  # the check will say what is missing
            files[path] = file.read(MAX_FILE_BYTES + 1)
    launches = subject.reference + subject.candidate if isinstance(subject, Case) else ()
    absolute = {name: Path(os.path.realpath(name)) for it in launches for name in it.build.includes}
    folders = [Path.cwd(), *filter(os.path.isdir, absolute.values())]
    absolute |= {str(it.file): anchored(it.file) for it in launches}
    absolute |= {str(it): Path(os.path.realpath(it)) for it in work.item.model_files}
    return Bundle(work, files, folders, absolute)


def _under(root: Path, path: Path) -> Path:
    return root.joinpath(*path.parts[1:])


def _run_there(bundle: Bundle, root: Path, link: Link) -> bytes:
    spellings: dict[str, str] = {}

    def moved(path: Path | str) -> Path:
        return _under(root, bundle.absolute[str(path)])

    def relocated(launch: Launch) -> Launch:
        ending = ".ptx" * is_cuda(launch.file)  # CUDA source itself is always named in full
        spellings[f"{moved(launch.file)}{ending}"] = f"{launch.file}{ending}"
        includes = tuple(str(moved(name)) for name in launch.build.includes)
        build = replace(launch.build, includes=includes)
        return replace(launch, file=moved(launch.file), build=build)

    def restored(text: str) -> str:
        for there in sorted(spellings, key=len, reverse=True):
            text = text.replace(there, spellings[there])
        return text.replace(str(root), "")

    work, subject = bundle.work, bundle.work.item.subject
    if isinstance(subject, Case):
        subject = replace(subject, reference=tuple(map(relocated, subject.reference)))
        subject = replace(subject, candidate=tuple(map(relocated, subject.candidate)))
    elif isinstance(subject, Path):
        subject = moved(subject)
    os.chdir(_under(root, bundle.folders[0]))
    item = replace(
        work.item, subject=subject, problem=work.item.problem and moved(work.item.problem)
    )
    result = run(replace(work, item=item), link)
    os.chdir(root.anchor)  # the folder is about to go, and this process may stay
    result.read = {path: it for path, it in result.read.items() if Path(path).is_relative_to(root)}
    return msgspec.json.encode(reworded(result, restored))
