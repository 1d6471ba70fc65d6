"""Classes of blocks and of tiles agree with running every block, on random small kernels."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from hypothesis import given

import warpproof as wp
from tests import support
from tests.support.classes import by_classes, whole
from tests.support.randomness import RANDOMS, examples
from warpproof.exec.classes.survey import Survey

ARRAYS, GRID, THREADS, LENGTH = {"x": "f32", "y": "f32"}, (6, 4), 4, 200
NUMBERS = [1, 2, 3, 4, 5, 7, 8, 12, 16, 31, 64, -1, -4, -9, 1 << 29, (1 << 31) - 5, 0x55555556]
STEPS = [
    *["add.s32 {r}, {a}, {b};", "mad.lo.s32 {r}, {a}, {n}, {b};", "add.s32 {r}, {a}, {n};"] * 3,
    *(f"{name} {{r}}, {{a}}, {{b}};" for name in ("sub.s32", "mul.lo.s32", "min.s32", "max.u32")),
    *(f"{name}.b32 {{r}}, {{a}}, {{{it}}};" for name in ("and", "or", "xor") for it in "bn"),
    *(
        f"{name}.{type} {{r}}, {{a}}, {{n}};"
        for name in ("div", "rem", "mul.hi", "min")
        for type in ("s32", "u32")
    ),
    *(f"{name} {{r}}, {{a}}, {{k}};" for name in ("shl.b32", "shr.s32", "shr.u32")),
    "or.b32 {r}, {b}, 1; div.u32 {r}, {n}, {r};",
    "bfe.u32 {r}, {a}, {k}, 3;",
    "cvt.u16.u32 %h1, {a}; cvt.s32.s16 {r}, %h1;",
    "mul.wide.s32 %rd1, {a}, {n}; shr.s64 %rd1, %rd1, {k}; cvt.u32.u64 {r}, %rd1;",
    "cvt.u64.u32 %rd1, {a}; add.s64 %rd1, %rd1, {n}; mov.b64 {{%r99, {r}}}, %rd1;",
    "setp.{test} %p1, {a}, {n}; selp.b32 {r}, {a}, {b}, %p1;",
    "mov.u32 {r}, {b}; setp.{test} %p1, {a}, {b}; @%p1 add.s32 {r}, {a}, {n};",
    "mov.u32 {r}, {a}; and.b32 %r98, {b}, 3; L{at}: add.s32 {r}, {r}, %ctaid.y; "
    "sub.s32 %r98, %r98, 1; setp.gt.s32 %p1, %r98, 0; @%p1 bra L{at};",
    "shfl.sync.bfly.b32 {r}, {a}, 1, 31, 15;",
]
TESTS = ["lt.s32", "lt.u32", "ge.s32", "le.u32", "eq.s32", "ne.s32"]


def random_body(random):
    """Each thread may copy one element of `x` to a place of its own. `{fault}` may change %r0."""
    known, lines = ["%ctaid.x", "%ctaid.y", "%t", "%g", "%g"], []
    for at in range(1, random.randint(2, 5)):
        a, b = random.choice(known[-2:]), random.choice(known)
        words = {"r": f"%r{at}", "a": a, "b": b, "at": at, "test": random.choice(TESTS)}
        line = random.choice(STEPS).format(
            n=random.choice(NUMBERS), k=random.randint(0, 5), **words
        )
        lines.append(line.replace("%ctaid.x", "%r100").replace("%ctaid.y", "%r101"))
        known.append(f"%r{at}")
    start = "mov.u32 %r100, %ctaid.x; mov.u32 %r101, %ctaid.y;"
    place = f"mad.lo.u32 %r102, %r101, {GRID[0] * THREADS}, %g; mad.wide.u32 %rd3, %r102, 4, %y;"
    bounded = random.choice([f"rem.u32 %r0, %r0, {LENGTH};", "", ""])
    copy = (
        f"setp.lt.u32 %p2, %r0, {LENGTH}; mad.wide.u32 %rd2, %r0, 4, %x;"
        "@%p2 ld.global.f32 %f1, [%rd2]; @%p2 st.global.f32 [%rd3], %f1;"
    )
    return "\n".join([start, *lines, f"mov.u32 %r0, {known[-1]};", bounded, "FAULT", place, copy])


def host_code(folder, name, body):
    (path := Path(folder, f"{name}.ptx")).write_text(support.module(body, ARRAYS))
    kernel = wp.kernel(path)

    def function(x):
        y = x.new_zeros(GRID[0] * GRID[1] * THREADS)
        kernel[GRID, THREADS](x, y)
        return y

    return function


def test_each_member_of_a_class_stores_what_its_representative_does_but_shifted(monkeypatch):
    surveys, sizes, take = [], [], Survey.take
    monkeypatch.setattr(Survey, "take", lambda self, time: [take(self, time), surveys.append(self)])

    @examples(60)
    @given(RANDOMS)
    def check(random):
        with tempfile.TemporaryDirectory() as folder:
            function = host_code(folder, "k", random_body(random).replace("FAULT", ""))
            assert by_classes([function], torch.empty(LENGTH)).verdict == "clean"
        survey = surveys.pop()
        for own in survey.classes:
            sizes.append(len(own.blocks))
            for at, block in enumerate(own.blocks.tolist()):
                storage = survey.run(survey.inputs, [block]).arrays["y"]
                written = storage.written_elements()
                if "y" not in own.writes:
                    assert not len(written)
                    continue
                assert written.tolist() == (own.writes["y"].elements + own.shifts["y"][at]).tolist()
                assert (
                    storage.elements(written) == own.writes["y"].refs + own.shifts["x"][at]
                ).all()

    check()
    assert np.mean(sizes) > 2


def test_a_kernel_that_is_wrong_in_one_block_or_in_none_gets_the_verdict_of_all_blocks():
    verdicts = Counter()

    @examples(60)
    @given(RANDOMS)
    def check(random):
        body, (x, y) = random_body(random), (random.randrange(it + 1) for it in GRID)
        change = random.choice(["xor.b32 %r0, %r0, 1;", "mov.u32 %r0, -1;", "ret;", "trap;"])
        fault = f"setp.eq.u32 %p3, %r100, {x}; setp.eq.and.u32 %p3, %r101, {y}, %p3; @%p3 {change}"
        with tempfile.TemporaryDirectory() as folder:
            sides = [
                host_code(folder, f"k{n}", body.replace("FAULT", it))
                for n, it in enumerate(["", fault])
            ]
            found, wanted = (way(sides, torch.empty(LENGTH)) for way in (by_classes, whole))
        assert (found.verdict, found.status) == (wanted.verdict, wanted.status)
        assert found.status or found.elements_checked == wanted.elements_checked
        verdicts[found.verdict] += 1

    check()
    assert min(verdicts[it] for it in ("equivalent", "different", "trap")) >= 3
