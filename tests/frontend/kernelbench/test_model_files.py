"""Files in KernelBench's convention: sizes, parameters, cheats, bad files and witnesses."""

import json
import subprocess
import sys
import zipfile

import pytest
import torch

import warpproof
from tests.support.models import HEADER, KERNEL, MAKERS, problem, solution
from warpproof.findings import InputError

LARGE = MAKERS.replace("= 3", "= 2 * 8192").replace("= 5", "= 65536")


@pytest.fixture
def write(tmp_path):
    def files(*texts):
        paths = [tmp_path / name for name in ("problem.py", "solution.py")][: len(texts)]
        for path, text in zip(paths, texts):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return paths

    return files


@pytest.fixture
def compare(write):
    return lambda *texts, **options: warpproof.compare(*write(*texts), **options)


@pytest.mark.parametrize(
    ("forward", "verdict"), [("return x + x", "equivalent"), ("return x * x", "different")]
)
def test_one_file_or_two(compare, forward, verdict):
    assert compare(problem() + solution(forward)).verdict == verdict
    assert compare(problem(), solution(forward)).verdict == verdict


def test_the_first_file_gives_the_reference_and_the_inputs(compare):
    rival = problem("return x * 3", makers=MAKERS.replace("= 3", "= 0"))
    assert compare(problem(), rival + solution("return x * 3")).verdict == "different"


def test_analyze_needs_no_reference(write):
    [path] = write(solution() + LARGE)
    assert warpproof.analyze(path, shrink=True).verdict == "clean"


def test_neighbouring_modules_are_read_afresh(compare, tmp_path):
    for factor, verdict in (("2", "equivalent"), ("3.5", "different")):
        (tmp_path / "neighbour.py").write_text(f"FACTOR = {factor}")
        candidate = solution("return x * FACTOR", top="from neighbour import FACTOR")
        assert compare(problem(), candidate).verdict == verdict


def test_each_file_imports_its_own_neighbours(tmp_path):
    texts, paths = (problem("return x * FACTOR"), solution("return x * FACTOR")), []
    for factor, text in enumerate(texts):
        (folder := tmp_path / str(factor)).mkdir()
        (folder / "neighbour.py").write_text(f"FACTOR = {factor}")
        (folder / "model.py").write_text(f"from neighbour import FACTOR\n{text}")
        paths.append(folder / "model.py")
    assert warpproof.compare(*paths).verdict == "different"


def test_full_sizes_are_refused_with_advice(compare):
    report = compare(problem(makers=LARGE.replace("65536", "1 << 30")), solution())
    assert report.verdict == "unknown"
    assert "--shrink" in report.finding.advice
    report = compare(problem(), solution(init="self.layer = nn.Linear(1 << 20, 1 << 20)"))
    assert "past the limit" in report.summary


def test_shrinking_warns_of_a_fault_that_the_files_round_sizes_hide(compare):
    candidate = solution("y = x + x\ny[:, x.shape[1] // 32 * 32 :] = 0\nreturn y")
    assert compare(problem(), candidate, sizes={"columns": 64}).verdict == "equivalent"
    report = compare(problem(makers=LARGE), candidate, shrink=True, sizes={"rows": 2})
    assert (report.verdict, report.sizes) == ("equivalent", {"rows": 2})
    assert "rows=2, columns=" in report.warnings[0]
    assert "it is `different`" in report.warnings[0]


@pytest.fixture
def shrink(compare):
    """The sizes that are picked. A candidate of another type spares the proof."""

    def sizes(constants, shape, layer):
        makers = (
            f"{constants}\ndef get_inputs(): return [torch.rand({shape})]\n"
            f"def get_init_inputs(): return [{layer}]\n"
        )
        reference = problem("return self.layer(x)", "self.layer = n", makers)
        report = compare(reference, solution("return x.int()", "self.layer = n"), shrink=True)
        assert "in the reference and" in report.summary
        return report.sizes

    return sizes


def test_shrunk_sizes_are_odd_and_distinct(shrink):
    sizes = shrink("m = 4096\nk, n = 4096, 4096", "m, k", "nn.Linear(k, n)").values()
    assert len(set(sizes)) == 3
    assert all(it % 2 and 32 < it < 300 for it in sizes)


def test_shrinking_keeps_groups_whole_and_plural(shrink):
    sizes = shrink("b = 64; c = 8192; g = 512", "b, c", "nn.GroupNorm(g, c)")
    assert sizes["c"] % sizes["g"] == 0
    assert 1 < sizes["g"] < sizes["c"]


def test_shrinking_leaves_windows_and_other_settings(shrink):
    layer = "nn.Sequential(nn.AvgPool1d(window), nn.Hardtanh(0, limit))"
    sizes = shrink("b = c = 512; length = 4096; window = 16; limit = 100", "b, c, length", layer)
    assert sizes.keys() == {"b", "c", "length"}
    assert sizes["length"] >= 32


def test_shrinking_keeps_sizes_in_proportion(shrink):
    layer = "nn.Sequential(nn.Upsample(scale_factor=2), nn.Linear(wide, 3))"
    sizes = shrink("narrow = 65536; wide = 131072", "2, 3, narrow", layer)
    assert sizes["wide"] == 2 * sizes["narrow"]


def test_sizes_that_are_written_as_numbers_shrink(shrink):
    assert shrink("shape = (8192 * 2,)", "4096, *shape", "nn.ReLU()").keys() == {"4096", "16384"}


@pytest.mark.parametrize(
    ("forward", "example"),
    [
        ("return x * torch.tensor([2]).tolist()[0]", "torch.rand(rows, columns)"),
        ("return x * 2", "torch.rand(rows, columns, device='cuda').to('cuda:0')"),
        ("return x * 2", "torch.rand(rows, columns, device='cpu') * torch.rand(()).item()"),
    ],
)
def test_files_that_need_data_or_a_device_shrink(compare, forward, example):
    makers = LARGE.replace("torch.rand(rows, columns)", example).replace("():", "() -> Later:")
    reference = "from __future__ import annotations\n" + problem(forward, makers=makers)
    assert compare(reference, solution(), shrink=True).verdict == "equivalent"


def test_a_candidate_that_imports_the_problem_gets_its_sizes(compare):
    candidate = solution("return (x + x).view(rows, 5)", top="from problem import rows")
    assert compare(problem(), candidate, sizes={"rows": 7}).verdict == "equivalent"
    assert "problem" not in sys.modules


def test_set_reaches_derived_constants(compare):
    makers = MAKERS.replace("columns = 5", "rows *= 2\ncolumns = rows + 1")
    report = compare(problem(makers=makers), solution(), sizes={"rows": 4})
    assert (report.elements_total, report.sizes) == (20, {"rows": 4})


@pytest.mark.parametrize(("own", "verdict"), [(5, "equivalent"), (4, "different")])
def test_a_candidates_constant_follows_only_if_it_agreed(compare, own, verdict):
    candidate = solution("return x.sum(1) / columns", top=f"columns = {own}")
    assert compare(problem("return x.mean(1)"), candidate, sizes={"columns": 8}).verdict == verdict


def test_a_sweep_takes_the_worst_verdict(compare):
    candidate = solution("assert n_ok(x)\nreturn x * min(len(x), 2)", top="n_ok = torch.numel")
    report = compare(problem(), candidate, sizes={"rows": [2, 0, 1]})
    assert [it.verdict for it in report.runs] == ["equivalent", "error", "different"]
    assert (report.verdict, report.sizes) == ("different", {"rows": 1})
    report = compare(problem(), solution(), sizes={"rows": [1, 2], "columns": [3, 4]})
    assert (report.verdict, report.elements_total) == ("equivalent", 21)
    assert "each of 4 sizes" in report.summary


@pytest.mark.parametrize(
    ("sizes", "message"),
    [({"row": 1}, "`row`.*columns, rows"), ({"rows": []}, "sweep"), ({"rows": "1"}, "integer")],
)
def test_bad_sizes(compare, sizes, message):
    with pytest.raises(InputError, match=message):
        compare(problem(), solution(), sizes=sizes)


STATE = "self.w = nn.Parameter(torch.randn(n))\nself.register_buffer('b', torch.ones(n))"
AFFINE = "return x * self.w + self.b"
RENAMED = STATE.replace("self.w", "self.v").replace("'b'", "'c'")


@pytest.mark.parametrize(
    ("init", "forward", "verdict", "named"),
    [
        (STATE, AFFINE, "equivalent", ""),
        (STATE.replace("randn", "zeros"), AFFINE, "unknown", "build `w` differently"),
        (STATE, "return x * self.w + 1", "different", ""),
        (STATE + "\nself.k = self.w.data.clone()", "return x * self.k + self.b", "unknown", "`k`"),
        (RENAMED, "return x * self.v + self.c", "equivalent", ""),
        (
            RENAMED.replace("randn", "rand"),
            "return x",
            "unknown",
            "`w` may have been matched wrongly",
        ),
        (STATE + "\nself.more = nn.Linear(1, 1)", AFFINE, "equivalent", ""),
        (STATE, "y = x * self.w + self.b\nself.w.data += 1\nreturn y", "different", "w["),
        (STATE, "y = x * self.w + self.b\nself.b = self.b * 2\nreturn y", "different", "b["),
    ],
)
def test_parameters_and_buffers(compare, init, forward, verdict, named):
    report = compare(problem(AFFINE, STATE), solution(forward, init))
    assert report.verdict == verdict
    assert named in report.summary


def test_every_generator_is_seeded_and_restored(compare):
    init = "import random, numpy\nself.k = random.randrange(999) + int(numpy.random.randint(999))"
    state, top = torch.get_rng_state(), "torch.set_default_dtype(torch.float64)"
    report = compare(problem("return x * self.k", init), solution("return self.k * x", init, top))
    assert report.verdict == "equivalent"
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_default_dtype() is torch.float32


@pytest.mark.parametrize(
    "forward",
    [
        "return (x + x).flatten()",
        "return (x + x)[None]",
        "return (x + x).half()",
        "return x + x, x",
        "return None",
        "return x.mul_(2)",
        "y = x + x\nx.zero_()\nreturn y",
    ],
)
def test_shapes_types_and_inputs_are_compared(compare, forward):
    assert compare(problem(), solution(forward)).verdict == "different"


@pytest.mark.parametrize(
    ("forward", "verdict", "kernels"),
    [
        ("return launch(x)", "equivalent", ["twice"]),
        ("return x + x", "no-kernel", []),
        ("launch(x)\nreturn x + x", "no-kernel", ["twice"]),
        ("return launch(x).copy_(x + x)", "no-kernel", ["twice"]),
    ],
)
def test_require_kernel(compare, forward, verdict, kernels):
    report = compare(problem(), solution(forward, top=KERNEL), require_kernel=True)
    assert (report.verdict, report.kernels) == (verdict, kernels)
    assert any("add" in it for it in report.operators) == ("+" in forward)


def test_a_fallback_does_not_hide_what_is_unsupported(compare):
    forward = "try:\n    return x * x.sum().item()\nexcept BaseException:\n    return x + x"
    assert compare(problem(), solution(forward)).verdict == "unsupported"


@pytest.mark.parametrize("target", ["F.relu", "nn.ReLU.forward", "nn.ReLU.__call__"])
def test_a_candidate_cannot_change_the_reference(compare, target):
    candidate = solution("return x", top=f"{target} = lambda *it, **_: it[-1]")
    report = compare(problem("return nn.ReLU()(x)"), candidate)
    assert report.verdict == "unsupported"
    assert target.rpartition(".")[2] in report.summary
    assert torch.nn.ReLU()(torch.tensor(-1)) == 0


def test_the_legacy_constructor_draws_on_the_cpu(compare):
    init, forward = "self.w = torch.nn.Parameter({})", "return x * self.w"
    reference = problem(forward, init=init.format("torch.rand(5)"))
    for made, verdict in (
        ("torch.Tensor(5).uniform_()", "equivalent"),
        ("torch.Tensor(5).cuda().uniform_()", "unknown"),
    ):
        assert compare(reference, solution(forward, init=init.format(made))).verdict == verdict


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (solution(top="def ("), r"solution.py:4:\d+: invalid syntax"),
        (solution(top="return"), "SyntaxError"),
        (solution(top="1 / 0"), "solution.py:4: .*ZeroDivisionError"),
        (solution(top="sys.exit(0)"), "solution.py:4: .*SystemExit"),
        (solution("sys.exit(0)"), "solution.py:10: the candidate raised SystemExit"),
        (solution(init="raise KeyError"), "solution.py:8: .*KeyError"),
        (HEADER, "solution.py: .* define `ModelNew`"),
        (b"\0\1\2 x", "binary"),
    ],
    ids=range(8),
)
def test_bad_files(compare, candidate, message):
    with pytest.raises(InputError, match=message):
        compare(problem(), candidate)


LOOP = "while True:\n    try: sum(range(1000))\n    except Exception: pass"


@pytest.mark.parametrize("candidate", [solution(top=LOOP), solution(LOOP)], ids=["top", "forward"])
def test_an_endless_loop_meets_the_time_limit(compare, candidate):
    report = compare(problem(), candidate, timeout=0.5)
    assert report.verdict == "unknown"
    assert "time limit" in report.summary


def test_crlf_bom_and_trailing_nul(compare):
    text = "\ufeff" + (problem() + solution("return launch(x)", top=KERNEL)).replace("\n", "\r\n")
    assert compare(text + "\0").verdict == "equivalent"


def test_json_is_one_object_whatever_the_file_prints(write):
    noise = "print('python'); os.write(1, b'raw'); print('original', file=sys.__stdout__)"
    top = f"{KERNEL}{noise}"
    paths = write(problem(), solution(f"{noise}\nreturn launch(x)", top=top))
    command = [sys.executable, "-m", "warpproof", "compare", *paths, "--json", "--set", "rows=2,7"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    report = json.loads(result.stdout)
    assert (result.returncode, report["verdict"], report["sizes"]) == (1, "different", {"rows": 7})
    assert [[config["verdict"] for config in point["runs"]] for point in report["runs"]] == [
        ["equivalent", "equivalent"],
        ["different", "equivalent"],
    ]
    assert all(it in result.stderr for it in ("python", "raw", "original"))


def test_the_witness_reproduces_at_the_sizes_checked(compare, tmp_path, capsys, monkeypatch):
    makers = LARGE.replace("[columns]", "[width]") + "width = columns + 0\n"
    reference = "\ufeff" + problem(AFFINE + " / width", STATE, makers) + "\0"
    candidate = solution("return x * self.v - self.c / columns", RENAMED, "columns = 65536")
    path = tmp_path / "witness.npz"
    report = compare(reference, candidate, sizes={"rows": 2, "columns": 4}, witness=path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with zipfile.ZipFile(path) as archive, warpproof.pretend_gpu(), torch.random.fork_rng([]):
        exec(archive.read("reproduce.py"), names := {})
    names["data"].close()
    shown = {role: float(it) for role, it in map(str.split, capsys.readouterr().out.splitlines())}
    assert shown == {"reference": report.witness.reference, "candidate": report.witness.candidate}
    assert shown["reference"] != shown["candidate"]


@pytest.mark.parametrize("code", ["import os; os._exit(0)", "raise BaseException"])
def test_a_file_cannot_leave_with_the_status_of_a_proof(tmp_path, code):
    (tmp_path / "m.py").write_text(code)
    command = [sys.executable, "-m", "warpproof", "compare", tmp_path / "m.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
