"""Pieces of PTX from which the tests build protocols of barriers and asynchronous copies."""

import pytest

from tests.support import analyze

SHARED = ".shared .align 1024 .b8 tile[2048]; .shared .align 8 .b64 full, empty;"
START = """.reg .b32 %mine, %theirs; .reg .pred %first, %low, %even;
mov.u32 %r9, tile; mad.lo.u32 %mine, %t, 4, %r9;
not.b32 %r8, %t; add.u32 %r8, %r8, %ntid.x; mad.lo.u32 %theirs, %r8, 4, %r9;
setp.eq.u32 %first, %t, 0; setp.lt.u32 %low, %t, 32; and.b32 %r8, %t, 1; setp.eq.u32 %even, %r8, 0;
"""
WRITE, READ = "st.shared.u32 [%mine], %t;", "ld.shared.u32 %r0, [%theirs];"


def verdict(body, block=64, **options):
    arrays = {"x": "u32[512]:in", "y": "u32[512]:out"}
    return analyze(START + body, arrays, SHARED, block=block, **options).verdict


def split(yes, no="", predicate="%low"):
    return f"{{ @!{predicate} bra NO; {yes} bra END; NO: {no} END: }}"


def first(body):
    return split(body, predicate="%first")


def table(rows):
    """Each row is a name, a body and a verdict."""
    cases = [pytest.param(*row[1:], id=row[0]) for row in rows]
    return pytest.mark.parametrize(("body", "expected"), cases)


def init(full, empty=32):
    lines = f"mbarrier.init.shared.b64 [full], {full}; mbarrier.init.shared.b64 [empty], {empty};"
    return first(lines) + "fence.proxy.async; bar.sync 0;"


def arrive(name="full", rest="", kind="arrive"):
    return f"mbarrier.{kind}.shared.b64 %rd9, [{name}]{rest};"


def wait(phase=0, name="full", kind="try_wait.parity"):
    return f"{{ AGAIN: mbarrier.{kind}.shared.b64 %p9, [{name}], {phase}; @!%p9 bra AGAIN; }}"


def expect(size):
    return arrive(rest=f", {size}", kind="arrive.expect_tx")


SIGNALS = "shared::cluster.global.mbarrier::complete_tx::bytes"
DONE = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
DONE_READING = DONE.replace("wait_group", "wait_group.read")
PUT = "cp.async.bulk.global.shared::cta.bulk_group [%y], [tile], 256;"


def fetch(size=256, expected=256, source="%x"):
    copy = f"cp.async.bulk.{SIGNALS} [tile], [{source}], {size}, [full];"
    return first(expect(expected) + copy)
