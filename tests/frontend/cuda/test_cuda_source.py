"""CUDA files as input: both compilers, kernels' names, errors, locations and the cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import warpproof
from tests.support import EXAMPLES, HEADER, KERNELS
from warpproof.findings import InputError
from warpproof.frontend.cuda import cache
from warpproof.frontend.cuda.compilers import Nvcc, Nvrtc
from warpproof.frontend.cuda.headers import STAND_INS
from warpproof.frontend.cuda.loading import load_file, load_module
from warpproof.ir.mangling import demangled
from warpproof.launch.model import Build, Launch, Pointer
from warpproof.subjects.kernels import Kernels

NVRTC, NVCC = Build(), Build(nvcc=True)
BOTH = pytest.mark.parametrize(
    "build",
    [pytest.param(NVRTC, id="nvrtc"), pytest.param(NVCC, id="nvcc", marks=pytest.mark.nvcc)],
)
STORE = "__global__ void store(int* y) { *y = VALUE; }\n"
SEVEN = STORE.replace("VALUE", "7")
NAMED = """
static __global__ void hidden(int* y) { *y = 1; }
namespace { __global__ void nameless(int* y) { *y = 2; } }
__global__ void scale(int* y) { *y = 3; }
namespace fast { __global__ void scale(int* y) { *y = 4; } __global__ void twin(int*) {} }
namespace slow { __global__ void twin(int*) {} __global__ void only(int* y) { *y = 5; } }
// template <int N> __global__ void retired(int* y);
template <class T, int N> __global__ void __launch_bounds__(N) fill(T* y) { *y = N; }
template <int N> __global__ void made(int* y) { *y = N; }
template __global__ void made<6>(int*);
template <int N> __device__ void helper(int* y) { *y = N; }
"""
HOST = f"#include <vector>\n{SEVEN}int main() {{ store<<<1, 1>>>(nullptr); }}\n"


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    """Lists what is in this test's own cache."""
    monkeypatch.setenv("WARPPROOF_CACHE", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache").glob("ptx-v*/*"))


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def compilations(monkeypatch):
    calls = []
    for compiler in (Nvrtc, Nvcc):

        def counted(*arguments, original=compiler.compile):
            calls.append(arguments)
            return original(*arguments)

        monkeypatch.setattr(compiler, "compile", counted)
    return calls


def stored(file, build=NVRTC, kernel=None, loaded=None):
    """The one integer that the kernel has in it."""
    _, entry = load_module(file, kernel, build, loaded)
    (value,) = [n for it in entry.body.instructions() for n in it.operands if isinstance(n, int)]
    return value


def places(file, build, opcode):
    module, entry = load_module(file, None, build)
    found = [it for it in entry.body.instructions() if it.opcode.startswith(opcode)]
    locations = [module.location(it.line, it.source) for it in found]
    return [(Path(it.source_file), it.source_line) for it in locations]


def refusal(file, kernel=None, build=NVRTC):
    with pytest.raises(InputError) as caught:
        load_module(file, kernel, build)
    return str(caught.value)


def test_the_example_is_checked_from_its_source():
    file = EXAMPLES / "softmax.cu"
    launch = {"arrays": ["x=f32[64]:in", "y=f32[64]:out"], "params": ["ptr:x", "ptr:y", "int:64"]}
    kernels = {"kernel1": "softmax_naive", "kernel2": "softmax_online"}
    report = warpproof.compare(file, file, block=1, block2=64, **kernels, **launch)
    assert report.verdict == "equivalent"
    report = warpproof.analyze(file, kernel="softmax_no_barrier", block=64, **launch)
    assert report.verdict == "race"
    for event in report.finding.events:
        lines = Path(event.location.source_file).read_text().split("\n")
        assert "peaks[" in lines[event.location.source_line - 1]


def test_cub_and_cooperative_groups_are_proved_from_source(compilations):
    for kernel in ("sum_cub", "sum_groups"):
        report = warpproof.compare(
            *[KERNELS / "everyday.cu"] * 2,
            kernel1="sum_plain",
            kernel2=kernel,
            block=1,
            block2=128,
            arrays=["a=f32[128]:in", "w=f32[128]:in", "b=f32[1]:out"],
            params=["ptr:a", "ptr:w", "ptr:b"],
        )
        assert report.verdict == "equivalent"
    assert len(compilations) == 1


def test_standard_headers_have_stand_ins(write):
    headers = [*STAND_INS, "cuda_fp16.h", "cuda_bf16.h", "mma.h"]
    text = "".join(f"#include <{name}>\n" for name in headers)
    text += """
    constexpr float lowest = -INFINITY;
    static_assert(lowest < -FLT_MAX && M_PI > 3.14 && INT_MAX == INT32_MAX, "");
    static_assert(std::is_same_v<std::uint64_t, uint64_t> && sizeof(CUtensorMap) == 128, "");
    static_assert(std::numeric_limits<int8_t>::max() == std::max(1, 127), "");
    __global__ void k(float* y, __half* h, __nv_bfloat16* b, std::size_t n) {
      assert(y != NULL);
      y[0] = std::isnan(y[1]) ? NAN : std::exp(float(*h)) + std::sqrt(float(*b));
      printf("%d", int(n));
    }"""
    assert len(load_file(write("k.cu", text), NVRTC).entries) == 1


def test_what_nvcc_declares_unasked_is_declared(write):
    text = "__global__ void k(float* y, uint i, int64_t j) { y[i + j] = INFINITY + INT_MAX; }"
    assert len(load_file(write("k.cu", text), NVRTC).entries) == 1


@BOTH
def test_options_reach_the_compiler(write, build):
    file = write("a b,$c/k é.cuh", '#include <far.h>\n#include "near.h"\n' + STORE)
    write("a b,$c/near.h", "#define VALUE (SUM(FAR, 20) + FLAG)")
    folder = write("far, away/far.h", "#define FAR 300").parent
    defines = ("FLAG", "SUM(a, b)=(a + b)")
    build, loaded = replace(build, arch="sm_90a", includes=(str(folder),), defines=defines), {}
    assert stored(file, build, loaded=loaded) == 321
    assert [module.target for module in loaded.values()] == ["sm_90a"]


@BOTH
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"arch": "sm_81"}, "no architecture `sm_81`; there are: sm_75, sm_80"),
        ({"arch": "sm_80a"}, "no architecture `sm_80a`"),
        ({"includes": ("nowhere",)}, "nowhere: there is no such folder"),
        ({"defines": ("=1",)}, "write NAME or NAME=VALUE"),
    ],
)
def test_a_bad_option_is_explained(write, build, option, message):
    assert message in refusal(write("k.cu", SEVEN), None, replace(build, **option))


def test_each_build_and_instance_is_its_own_program(write):
    text = 'template <int N> __global__ void k(int* y) { *y = N * VALUE; }\nextern "C" ' + STORE
    file, kernels = write("k.cu", text), Kernels()

    def load(kernel, value):
        build = Build(defines=(f"VALUE={value}",))
        return kernels.load(Launch(file, kernel, (1,) * 3, (1,) * 3, (Pointer("y"),), build=build))

    programs = [load(kernel, value) for kernel in ("store", "k<1>", "k<2>") for value in (1, 2)]
    assert len({id(it) for it in programs}) == 6
    assert load("store", 1) is programs[0]


@BOTH
def test_kernels_go_by_their_source_names(write, build):
    file, loaded = write("k.cu", NAMED), {}
    names = ["hidden", "nameless", "scale", "fast::scale", "only", "made<6>", "fill<int, 3 + 4>"]
    assert [stored(file, build, name, loaded) for name in names] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("kernel", "messages"),
    [
        ("nothing", ["no kernel is named `nothing`", "fast::scale", "made<6>", "fill<...>"]),
        ("fast", ["no kernel is named `fast`"]),
        ("retired", ["no kernel is named `retired`"]),
        ("twin", ["several kernels match `twin`; there are: fast::twin, slow::twin"]),
        ("fill", ["`fill` is a template"]),
        ("made", ["`made` is a template"]),
        ("fill<int>", ["cannot instantiate `fill<int>`", "error"]),
        ("helper<1>", ["`helper<1>` is not a kernel"]),
        ("fill<int, 1>; int x", ["is not a kernel's name"]),
    ],
)
def test_a_name_that_picks_no_kernel_is_explained(write, kernel, messages):
    text = refusal(write("k.cu", NAMED), kernel)
    assert [message for message in messages if message not in text] == []


def test_a_file_without_kernels_says_so(write):
    assert "has no kernel" in refusal(write("k.cu", "__device__ int x;"))
    assert "`k` is a template" in refusal(write("k.cu", "template <int> __global__ void k() {}"))


def test_source_names_in_ptx_match_only_the_kernel_itself(write):
    names = ["_Z3runP4Tile", "_ZN4gemm4stepEv", "_Z3sumIfLi8EEvPT_", "_Z3addPf", "_Z3addPi"]
    file = write("k.ptx", HEADER + "".join(f".entry {name}() {{ ret; }}\n" for name in names))
    for index, kernel in [(0, "run"), (1, "gemm::step"), (2, "sum"), (2, "sum<float,8>")]:
        assert load_module(file, kernel, NVRTC)[1].name == names[index]
    for kernel in ("Tile", "gemm", "sum<float, 4>", "other::step", "::step"):
        assert "there are: run, gemm::step, sum<float, 8>" in refusal(file, kernel)
    assert "add (_Z3addPf), add (_Z3addPi)" in refusal(file, "add")


@pytest.mark.parametrize(
    ("mangled", "spelling"),
    [
        ("_Z1kILb1ELin3EPKfEvv", "k<true, -3, const float*>"),
        ("_Z1kI6__halfN2ns4TileILj4EEEJidEEvv", "k<__half, ns::Tile<4>, int, double>"),
        ("_Z1kI6__halfS0_Evv", "k<...>"),
        ("_Z1kIf", "k<...>"),
        ("_Z", "_Z"),
    ],
)
def test_mangled_names_are_read(mangled, spelling):
    assert str(demangled(mangled)) == spelling


@BOTH
def test_errors_name_the_users_file_and_line(write, build):
    header = write("bad.h", "\n\n__device__ int x = missing;")
    file = write("k.cu", '#include "bad.h"\n' + STORE)
    text = refusal(file, "store", build)
    assert f'{header}(3): error: identifier "missing" is undefined' in text
    assert f'{file}(2): error: identifier "VALUE" is undefined' in text
    assert "--nvcc" not in text


@pytest.mark.parametrize("text", [HOST, HOST.partition("\n")[2], "#include <torch/extension.h>"])
def test_host_code_is_sent_to_nvcc(write, text):
    *errors, advice = refusal(write("k.cu", text)).split("\n")
    assert "use --nvcc" in advice
    assert any("k.cu(" in line and "error" in line for line in errors)


@pytest.mark.nvcc
def test_nvcc_takes_host_code(write):
    assert stored(write("k.cu", HOST), NVCC) == 7


@BOTH
def test_files_may_be_saved_in_any_way(write, build, compilations):
    texts = {
        "k.cu": '// größer\n#include "value.h"\n#include "empty.h"\n' + STORE,
        "value.h": "// ≥\n#define VALUE \\\n  7\n",
    }
    write("empty.h", "")
    for encoding, newline, end in [("utf-16", "\r\n", ""), ("utf-8-sig", "\n", "\0")]:
        for name, text in texts.items():
            file = write(name, (text.replace("\n", newline) + end).encode(encoding))
        assert places(file.with_name("k.cu"), build, "st.") == [(file.with_name("k.cu"), 4)]
    assert len(compilations) == 1


@BOTH
def test_locations_are_the_users_even_from_the_cache(write, build, compilations, monkeypatch):
    shuffle = "__shfl_xor_sync(~0u, v, 1)"
    header = write("é/include/h.cuh", f"\n__device__ inline int f(int v) {{ return {shuffle}; }}")
    text = f'#include "include/h.cuh"\n\n__global__ void k(int* y, int v) {{\n*y = f({shuffle}); }}'
    file = write("é/k.cu", text)
    assert places(file, build, "shfl") == [(file, 4), (header, 2)]
    monkeypatch.chdir(header.parent)
    assert places(Path("../k.cu"), build, "shfl") == [(file, 4), (header, 2)]
    assert len(compilations) == 1


def test_a_missing_compiler_says_what_to_install(write, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    for build, extra in ((NVRTC, "cuda"), (NVCC, "nvcc")):
        text = refusal(write("k.cu", SEVEN), None, build)
        assert f"pip install '.[{extra}]'" in text
        assert "\n" not in text


def test_ptx_loads_without_the_compilers():
    script = (
        "import sys, pathlib; from warpproof.frontend.cuda.loading import Build, load_file;"
        "load_file(pathlib.Path(sys.argv[1]), Build());"
        "assert not {'cuda', 'warpproof.frontend.cuda.build'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, EXAMPLES / "softmax.ptx"], check=True)


@BOTH
def test_the_cache_follows_headers(write, build, tmp_path):
    file = write("source/k.cu", '#include "outer.h"\n' + STORE)
    write("source/outer.h", "#include <value.h>")
    header = write("late/value.h", "#define VALUE 1")
    (tmp_path / "early").mkdir()
    build = replace(build, includes=(str(tmp_path / "early"), str(tmp_path / "late")))
    assert stored(file, build) == 1
    before = header.stat()
    header.write_text("#define VALUE 2")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert stored(file, build) == 2
    earlier = write("early/value.h", "#define VALUE 3")
    assert stored(file, build) == 3
    earlier.unlink()
    header.unlink()
    assert "value.h" in refusal(file, None, build)


@pytest.mark.parametrize(
    "directive",
    [
        '#define NAME "../value.h"\n#include NAME',
        '# /* why\n */ inc\\\nlude "../value.h"',
        '#include "sub/../../value.h"',
        '#include "link.h"',
        '#include "{folder}/value.h"',
    ],
    ids=["a macro", "a comment and a splice", "a detour", "a link", "an absolute path"],
)
def test_the_cache_follows_headers_however_they_are_named(write, tmp_path, directive):
    file = write("source/k.cu", f"{directive.format(folder=tmp_path)}\n{STORE}")
    (file.parent / "sub").mkdir()
    (file.parent / "link.h").symlink_to(tmp_path / "value.h")
    for value in (1, 2):
        write("value.h", f"#define VALUE {value}")
        assert stored(file) == value


def test_the_cache_sees_a_header_appear(write):
    test = "#if __has_include(<extra.h>)\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n"
    file = write("k.cu", "#include <cuda_fp16.h>\n" + test + STORE)
    assert stored(file) == 1
    write("extra.h", "")
    assert stored(file) == 2
    write("nv/target", "#error only a header of CUDA's includes this")
    assert "only a header of CUDA's" in refusal(file)


def test_the_working_folder_is_not_searched(write, monkeypatch):
    monkeypatch.chdir(write("elsewhere/value.h", "#define VALUE 1").parent)
    assert "value.h" in refusal(write("k.cu", '#include "value.h"\n' + STORE))


def test_the_cache_is_keyed_by_source_options_and_compiler(write, compilations, monkeypatch):
    file = write("k.cu", SEVEN)
    for build in (NVRTC, NVRTC, Build(arch="sm_90"), Build(defines=("OTHER",))):
        assert stored(file, build) == 7
    assert len(compilations) == 3
    monkeypatch.setattr("cuda.bindings.nvrtc.nvrtcVersion", lambda: (0, 99, 0))
    assert stored(file) == 7
    assert len(compilations) == 4
    assert stored(write("k.cu", SEVEN.replace("7", "8"))) == 8


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-40], lambda data: data.replace(b", 7;", b", 8;")],
    ids=["emptied", "cut off", "altered"],
)
def test_a_damaged_entry_is_replaced(write, entries, damage):
    file = write("k.cu", SEVEN)
    stored(file)
    (entry,) = entries()
    whole = entry.read_bytes()
    assert damage(whole) != whole
    entry.write_bytes(damage(whole))
    assert stored(file) == 7
    assert entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_no_error(write):
    write("cache", "a file, where the folder should be")
    assert stored(write("k.cu", SEVEN)) == 7


def test_the_cache_is_in_the_users_cache_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("WARPPROOF_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable, folder in [(str(tmp_path / "chosen"), "chosen"), ("", ".cache")]:
        monkeypatch.setenv("XDG_CACHE_HOME", variable)
        cache.write("key", b"text")
        assert (tmp_path / folder / "warpproof" / "ptx-v1" / "key").is_file()


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 2500), ("MAX_ENTRIES", 2)])
def test_the_least_recently_used_entries_go(entries, monkeypatch, limit, value):
    monkeypatch.setattr(cache, limit, value)
    for key in "ab":
        cache.write(key, b"x" * 1000)
    for age, entry in enumerate(entries()):
        os.utime(entry, (age, age))
    assert cache.read("a") == b"x" * 1000
    cache.write("c", b"x" * 1000)
    assert [entry.name for entry in entries()] == ["a", "c"]


@pytest.mark.parametrize(("size", "verdict"), [(4, "clean"), (5, "race")])
def test_nvrtc_takes_the_builtins_that_copy_and_fill(write, size, verdict):
    body = f"char t[8]; __builtin_memset(t, threadIdx.x, 8); __builtin_memcpy(y, t, {size});"
    file = write("k.cu", f"__global__ void k(char* y) {{ y += 4 * threadIdx.x; {body} }}")
    report = warpproof.analyze(file, block=2, arrays=["y=u8[9]:out"], params=["ptr:y"])
    assert report.verdict == verdict
