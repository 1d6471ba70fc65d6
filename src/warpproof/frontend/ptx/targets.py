"""What each instruction needs of `.target` and `.version`, by the ISA's notes and by ptxas.

NVRTC passes inline assembly on unread, so only ptxas would refuse these modules.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from warpproof.findings import InputError
from warpproof.frontend.ptx.syntax import Instruction, Module, Name

# A row has the first version, the targets, and the words of a form: how the opcode starts, and
# then modifiers in any place. `|` is "or", `!` is "not", `#3` is "with three operands", and
# `sm_89` is "on that target". Nothing older than sm_50 or version 6.0 is told apart.
_TABLE = """
6.0 53      add|sub|mul|fma|neg|set|setp f16|f16x2
6.5 53      abs f16|f16x2
6.5 53      set u16.f16|s16.f16|u32.f16|s32.f16|u32.f16x2|s32.f16x2
7.0 75      tanh
7.0 75      ex2 f16|f16x2
7.0 80      fma relu
7.0 80      fma|neg|abs bf16|bf16x2
7.0 80      min|max NaN|f16|f16x2|bf16|bf16x2
7.2 86      min|max xorsign
7.8 90      add|sub|mul|ex2|tanh|set|setp bf16|bf16x2
8.1 90      fma oob
8.6 100     add|sub|mul|fma f32x2|f32.f16|f32.bf16
8.8 100     min|max #4

6.0 61      dp2a|dp4a
7.6 70      szext|bmsk
8.2 70      lop3 and|or
8.0 90      add|min|max u16x2|s16x2
8.0 90      min|max relu

6.5 72      cvt.pack
6.5 75      cvt.pack u4|s4|u2|s2
7.0 80      cvt relu|f16x2|bf16|bf16x2|tf32
7.1 80      cvt f32.bf16
8.1 70      cvt satfinite !e4m3x2|e5m2x2
7.8 89      cvt e4m3x2|e5m2x2
8.1 89      cvt e4m3x2|e5m2x2 sm_89
7.8 90      cvt bf16 !f32
7.8 90      cvt f32.bf16 ftz
7.8 90      cvt tf32 rn|rz
8.6 100     cvt tf32 rn|rz satfinite
8.6 100f|110f|120f cvt e2m1x2|e2m3x2|e3m2x2|ue8m0x2
9.1 100f|110f|120f cvt e4m3x2.bf16x2|e5m2x2.bf16x2
8.7 100a|103a cvt rs

6.0 60      atom|red f64|cta|gpu|sys
6.2 60      atom|red f16x2
6.0 70      ld|st|atom|red relaxed|acquire|release|acq_rel
6.3 70      atom|red f16|b16
7.4 70      ld|st L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last
7.4 70      ld|st L1::no_allocate
7.7 70      cvta|isspacep param
8.2 70      ld|st mmio
8.3 70      ld|ldu|st|mov b128
8.4 70      ld|st|atom b128 sys
7.4 75      ld|cp.async L2::64B|L2::128B
7.4 80      ld|st|atom|red|cp.async L2::256B|L2::cache_hint
7.4 80      prefetch L2::evict_last|L2::evict_normal
7.4 80      applypriority|discard|createpolicy
7.8 90      atom|red bf16|bf16x2
7.8 90      mapa|getctarank
8.0 90      prefetch tensormap
8.1 90      atom|red v2|v4|v8
8.1 90      st.async|red.async|multimem
8.3 90      atom b128
8.6 100     st.bulk
8.7 100     st.async|red.async global|release
8.8 100     ld|st L2::evict_normal|L2::evict_first|L2::evict_last
8.8 100     ld|st v8.b32|v8.u32|v8.s32|v8.f32|v4.b64|v4.u64|v4.s64|v4.f64

7.8 50      * shared::cta
8.3 50      * param::entry|param::func
7.8 90      * cluster|shared::cluster

7.0 80      cp.async
8.0 90      cp.async.bulk|cp.reduce.async.bulk
8.6 90      cp.async.bulk shared::cta.global
8.6 100     cp.async.bulk cp_mask|tile::gather4|im2col::w
8.6 100f|110f cp.async.bulk tile::scatter4|im2col::w::128|cta_group::1|cta_group::2
8.3 90      tensormap.cp_fenceproxy
8.3 90a|100f|110f|120f tensormap.replace
8.6 100f|110f|120f tensormap.replace swizzle_atomicity

6.2 50      activemask
7.8 50      bar|barrier cta
7.3 52      alloca|stacksave|stackrestore
7.5 60      membar.proxy
6.0 70      fence|match
6.3 70      nanosleep
7.5 70      fence.proxy
7.0 80      mbarrier|redux
7.1 80      mbarrier parity
8.0 80      mbarrier acquire|release|cta
7.8 90      griddepcontrol|mbarrier.try_wait
7.8 90      mbarrier.arrive|mbarrier.arrive_drop #3 !noComplete
8.0 90      elect
8.0 90      mbarrier expect_tx|complete_tx|cluster|shared::cluster
8.0 90      barrier.cluster acquire|relaxed|release
8.0 90      fence mbarrier_init|async|async::generic
8.3 90      fence tensormap::generic
8.6 90      fence sync_restrict::shared::cta|sync_restrict::shared::cluster
8.6 90      mbarrier.arrive|mbarrier.arrive_drop|mbarrier.test_wait|mbarrier.try_wait relaxed
8.0 90a|100f|110f|120f setmaxnreg
8.6 100     clusterlaunchcontrol
8.6 100f    redux f32

6.0 70      wmma
6.1 70      wmma m8n32k16|m32n8k16
6.3 72      wmma s8|u8|s32
6.3 75      wmma m8n8k32|m8n8k128
7.0 80      wmma f64|bf16|tf32|m16n16k8
6.4 70      mma
6.5 75      mma m16n8k8|m8n8k16|m8n8k32
7.0 75      mma m8n8k128
7.0 80      mma f64|bf16|tf32|m16n8k16|m16n8k32|m16n8k64|m16n8k128|m16n8k256
7.1 80      mma|wmma and|sp
8.5 80      mma sp::ordered_metadata
8.4 89      mma e4m3|e5m2
8.7 89      mma e4m3|e5m2 f16|m16n8k16
8.7 120f    mma sp|sp::ordered_metadata e4m3|e5m2 f16|m16n8k32
7.8 90      mma f64 !m8n8k4
8.7 120f    mma e3m2|e2m3|e2m1|kind::f8f6f4|block_scale
6.5 75      ldmatrix
7.8 75      movmatrix
7.8 90      stmatrix
8.6 100f|110f|120f ldmatrix|stmatrix m16n16|m8n16|m16n8
8.0 90a     wgmma
8.2 90a     wgmma sp
8.4 90a     wgmma u8.s8|s8.u8
8.6 100f|110f tcgen05

7.8 90      %clusterid|%nclusterid|%cluster_ctaid|%cluster_nctaid|%is_explicit_cluster
7.8 90      %cluster_ctarank|%cluster_nctarank
8.1 90      %aggr_smem_size
"""
_NEW_TARGETS = """
6.0 70  6.1 72  6.3 75  7.0 80  7.1 86  7.4 87  7.8 89  7.8 90  8.0 90a  8.6 100  8.6 101  8.7 120
8.8 100f  8.8 101f  8.8 103  8.8 120f  8.8 121  9.0 88  9.0 110
"""
_FIRST_VERSIONS = {name: version for version, name in re.findall(r"(\S+) (\S+)", _NEW_TARGETS)}
_RENAMED = {101: 110}
_NEWER_REGISTERS = ("%cluster", "%ncluster", "%is_explicit_cluster", "%aggr_smem_size")


class Architecture(Struct, frozen=True):
    number: int
    suffix: str = ""
    """`a` has the features of that GPU alone, and `f` those of its family."""

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    def covers(self, needed: "Architecture") -> bool:
        """Whether it has every feature of `needed`."""
        if needed.suffix == "a":
            return self == needed
        if needed.suffix == "f":
            own, other = (_RENAMED.get(it.number, it.number) for it in (self, needed))
            return bool(self.suffix) and own // 10 == other // 10 and own >= other
        return self.number >= needed.number


def architecture(target: str) -> Architecture | None:
    """The one that a text such as `sm_90a, debug` names."""
    match = re.search(r"\b(?:sm_?|compute_)(\d{2,3})([af]?)\b", target)
    return Architecture(int(match[1]), match[2]) if match else None


class _Need(Struct, frozen=True):
    version: str
    targets: list[Architecture]
    starts: tuple[str, ...]
    modifiers: list[str]

    def modifiers_fit(self, form: str) -> bool:
        return all(
            any(f".{it}." in form for it in word.lstrip("!").split("|")) != word.startswith("!")
            for word in self.modifiers
        )


def _need(version: str, targets: str, starts: str, *modifiers: str) -> _Need:
    return _Need(
        version,
        [Architecture(int(it.rstrip("af")), it.lstrip("0123456789")) for it in targets.split("|")],
        tuple("" if it == "*" else f"{it}." for it in starts.split("|")),
        list(modifiers),
    )


_NEEDS = [_need(*row.split()) for row in _TABLE.splitlines() if row]


@lru_cache(maxsize=64)
def _ordered(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", version)))


def _forms(module: Module) -> Iterator[tuple[str, str, Instruction]]:
    """Each distinct form once: as the table spells it, as a message names it, and its first use."""
    seen: set[tuple[str, int]] = set()
    for function in module.functions.values():
        for instruction in function.body.instructions() if function.body else ():
            opcode, operands = instruction.opcode, instruction.operands
            if (key := (opcode, len(operands))) not in seen:
                seen.add(key)
                yield f"{opcode}.#{len(operands)}", opcode, instruction
            source = operands[-1] if operands else None
            if type(source) is Name and source.text.startswith(_NEWER_REGISTERS):
                yield source.text, source.text, instruction


def check_target(module: Module) -> None:
    """Raises `InputError` if ptxas would refuse the module, for whichever of its functions."""
    if (target := architecture(module.target)) is None:
        raise InputError(f"{module.path}: no `.target` names an architecture, such as sm_80")
    version = _ordered(module.version)
    first = _FIRST_VERSIONS.get(str(target)[3:]) or _FIRST_VERSIONS.get(str(target.number), "")
    if version < _ordered(first):
        raise InputError(
            f"{module.path}: `.target {target}` needs `.version {first}` or later, "
            f"not {module.version}"
        )
    unmet = [
        need
        for need in _NEEDS
        if version < _ordered(need.version) or not any(map(target.covers, need.targets))
    ]
    for form, name, instruction in _forms(module):
        form += f".{target}."
        if needs := [it for it in unmet if form.startswith(it.starts) and it.modifiers_fit(form)]:
            location = module.location(instruction.line, instruction.source)
            raise InputError(f"{location}: `{name}` {_advice(needs, target, module)}")


def _advice(needs: list[_Need], target: Architecture, module: Module) -> str:
    lacking = [it.targets for it in needs if not any(map(target.covers, it.targets))]
    if not lacking:
        version = max((it.version for it in needs), key=_ordered)
        return f"needs `.version {version}` or later, not {module.version}"
    targets = max(lacking, key=lambda options: (options[0].number, options[0].suffix))
    names = " or ".join(map(str, targets)) + " or later" * (not targets[0].suffix)
    return (
        f"needs {names}, but the target is {target}; for source, pass `--arch {targets[0]}` "
        f'(`arch="{targets[0]}"`), and in a PTX file, change `.target`'
    )
