"""Fuzzes a parser or loader with atheris (pip install atheris), guided by coverage.

python scripts/fuzz.py TARGET MINUTES FOLDER

It keeps one input in FOLDER for each place that raised or took over 20 s, and then exits with 1.
"""

import os
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
PATIENCE = 20


class Hang(BaseException):
    pass


def hang(*_):
    raise Hang


def main(name, minutes, folder):
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30,) * 2)
    signal.signal(signal.SIGPROF, hang)
    Path(folder).mkdir(parents=True, exist_ok=True)
    atheris.instrument_imports(include=["warpproof"]).__enter__()
    from tests.support.fuzzing import Target

    scratch = tempfile.TemporaryDirectory()
    target, corpus = Target(name, Path(scratch.name)), Path(scratch.name, "corpus")
    corpus.mkdir()
    for number, seed in enumerate(target.seeds):
        target.accepts(seed)  # so that what loads late is instrumented too
        (corpus / str(number)).write_bytes(seed)
    counts, end = Counter(), time.monotonic() + 60 * float(minutes)

    def one(data):
        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        try:
            counts["accepted" if target.accepts(data) else "refused"] += 1
        except (Exception, Hang) as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{name}-{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
            counts[place] += 1
            Path(folder, place).write_bytes(data)
            Path(folder, f"{place}.log").write_text(traceback.format_exc(), errors="replace")
        if time.monotonic() > end:
            print(name, dict(counts), f"{time.process_time():.0f} s of CPU", flush=True)
            scratch.cleanup()
            os._exit(bool(counts.keys() - {"accepted", "refused"}))

    def mutate(data, most, seed):
        is_bytewise = seed % 10 == 0
        return (atheris.Mutate(data, most) if is_bytewise else target.mutant(data, seed))[:most]

    flags = ["-max_len=20000", "-verbosity=0", "-rss_limit_mb=0", f"-artifact_prefix={folder}/"]
    atheris.Setup(
        [sys.argv[0], *flags, "-report_slow_units=999", str(corpus)], one, custom_mutator=mutate
    )
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 4 else __doc__)
