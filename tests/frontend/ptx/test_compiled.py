"""Unedited compiler output: everyday kernels, and the library routines inlined in them."""

import re

import pytest

import warpproof
from tests.support import KERNELS
from warpproof.launch import arg_syntax
from warpproof.subjects.kernels import Kernels

EVERYDAY = re.findall(r"^KERNEL\((\w+)\)", (KERNELS / "everyday.cu").read_text(), re.MULTILINE)
ROUTINES = re.findall(r"^PAIR\((\w+),", (KERNELS / "library.cu").read_text(), re.MULTILINE)
IN_DOUBLES = "sigmoid_tanh"
UNSTABLE = {"layernorm_moments", "mish_rational", "axpy_bf16"}


def everyday(build, name, **options):
    return warpproof.compare(
        *[KERNELS / f"everyday.{build}.ptx"] * 2,
        kernel1=name.partition("_")[0] + "_plain",
        kernel2=name,
        block=1,
        block2=128,
        arrays=["a=f32[2,128]:in", "w=f32[128]:in", "b=f32[2,128]:out"],
        params=["ptr:a", "ptr:w", "ptr:b"],
        **{"grid": 2} | options,
    )


@pytest.mark.parametrize("build", ["sm80", "fast"])
@pytest.mark.parametrize("name", [n for n in EVERYDAY if "_plain" not in n and n != IN_DOUBLES])
def test_everyday_kernels_are_proved(build, name):
    assert everyday(build, name).verdict == ("unstable" if name in UNSTABLE else "equivalent")
    assert name not in UNSTABLE or everyday(build, name, mode="reals").verdict == "equivalent"


def test_a_routine_that_is_not_recognised_is_no_false_alarm():
    assert everyday("sm80", IN_DOUBLES, grid=1, timeout=3).verdict == "unknown"


def test_the_report_lists_how_literals_were_read():
    assumed = "; ".join(everyday("sm80", "attention_online").assumptions)
    assert "0.5100697 as 1/4 * sqrt(2) * log2(e)" in assumed


@pytest.mark.parametrize(
    ("old", "new"),
    [("0f3F0293EE", "0f3F029BEE"), ("max.f32", "min.f32"), ("sub.f32", "add.f32")],
    ids=["a scale that is off in its fourth digit", "a minimum", "a wrong rescaling"],
)
def test_a_near_miss_of_online_attention_is_refused(tmp_path, old, new):
    text = (KERNELS / "everyday.sm80.ptx").read_text()
    start = text.index(".entry attention_lazy")
    edited = text[start:].replace(old, new, 1)
    (tmp_path / "k.ptx").write_text(text[:start] + edited)
    report = warpproof.compare(
        *[tmp_path / "k.ptx"] * 2,
        kernel1="attention_plain",
        kernel2="attention_lazy",
        block=1,
        arrays=["a=f32[128]:in", "w=f32[128]:in", "b=f32[128]:out"],
        params=["ptr:a", "ptr:w", "ptr:b"],
        timeout=5,
        mode="reals",
    )
    assert report.verdict in ("different", "unknown")


@pytest.mark.parametrize("build", ["plain", "flushing", "debug"])
@pytest.mark.parametrize("name", ROUTINES)
def test_an_inlined_routine_is_its_function(build, name):
    report = warpproof.compare(
        *[KERNELS / f"library.{build}.ptx"] * 2,
        kernel1=f"{name}_other",
        kernel2=f"{name}_inlined",
        block=1,
        arrays=["a=f32[1]:in", "y=f32[1]:out"],
        params=["ptr:a", "ptr:y"],
    )
    assert report.verdict == "equivalent"
    assert any("is its function" in text for text in report.assumptions)


def is_recognised(path, name):
    launch = arg_syntax.launch(path, name, 1, 1, ["ptr:a", "ptr:y"], 0, {})
    return bool(Kernels().load(launch).assumptions)


@pytest.mark.parametrize("name", [name for name in ROUTINES if name not in ("decay", "pow")])
def test_a_routine_with_one_constant_changed_is_not_recognised(tmp_path, name):
    text, path = (KERNELS / "library.plain.ptx").read_text(), tmp_path / "k.ptx"
    head = text[: text.index(".visible .entry")]
    body = re.search(rf"(?s)\.visible \.entry {name}_inlined.*?ret;\s*\}}", text)[0]
    huge_angles = re.search(r"(?s)0f47CE4780(.*?)(?:and|add)\.\w+\s+%\w+, %\w+, 1;", body)
    skipped = range(*huge_angles.span(1)) if huge_angles else ()
    constants = [it for it in re.finditer(r"0f(\w{8})", body) if it.start() not in skipped]
    path.write_text(head + body)
    assert is_recognised(path, f"{name}_inlined") and len(constants) > 5
    for constant in constants:
        changed = f"0f{int(constant[1], 16) ^ 16:08X}"
        path.write_text(head + body[: constant.start()] + changed + body[constant.end() :])
        assert not is_recognised(path, f"{name}_inlined"), constant[0]
