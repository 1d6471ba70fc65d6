"""Tensor-core instructions, laid out by the PTX ISA's formulas, against a one-thread product.

A is stored by rows and B by columns, so both run along k. Each thread reads the offsets that the
formulas give it from a table of constants.
"""

import re
from collections import namedtuple

import pytest

from tests.support import analyze, compare, outputs

SHARED = ".shared .align 1024 .b8 tile[16384];"
BITS = {"e4m3": 8, "e5m2": 8}
ARRAY_TYPES = {"tf32": "f32", "s32": "i32", "s8": "i8", "s4": "u32", "u4": "u32", "b1": "u32"}


def bits(type):
    return BITS.get(type) or int(re.search(r"\d+", type)[0])


class Product(namedtuple("Product", "m n k d a b c")):
    @classmethod
    def of(cls, text):
        shape, *types = text.split(".")
        return cls(*map(int, re.findall(r"\d+", shape)), *types[:4])

    def arrays(self, copies=1):
        m, n, k, d, a, b, c = self
        sizes = {"a": (a, m * k), "b": (b, n * k), "c": (c, m * n), "d": (d, m * n)}
        return {
            name: f"{stored}[{copies * size * bits(type) // bits(stored)}]:{kind}"
            for (name, (type, size)), kind in zip(sizes.items(), ["in", "in", "in", "out"])
            for stored in [ARRAY_TYPES.get(type, type)]
        }


def element(array, type, index, to):
    """Loads element `index` into `to`, as an f32, an f64 or an s32."""
    size = bits(type)
    if size < 8:
        return f"""div.u32 %r8, {index}, {32 // size}; mad.wide.u32 %rd0, %r8, 4, %{array};
        ld.global.u32 {to}, [%rd0]; mul.lo.u32 %r8, {index}, {size}; and.b32 %r8, %r8, 31;
        bfe.{"s" if type == "s4" else "u"}32 {to}, {to}, %r8, {size};"""
    start = f"mad.wide.u32 %rd0, {index}, {size // 8}, %{array};"
    if type in BITS:
        return f"""{start} ld.global.u8 %h0, [%rd0]; cvt.rn.f16x2.{type}x2 %r8, %h0;
        mov.b32 {{%h0, _}}, %r8; cvt.f32.f16 {to}, %h0;"""
    if size == 16:
        return f"{start} ld.global.b16 %h0, [%rd0]; cvt.f32.{type} {to}, %h0;"
    return f"{start} ld.global.{'f32' if type == 'tf32' else type} {to}, [%rd0];"


def plain(product, copies=1, twist="", addend=""):
    """D = A * B + C. `twist` may change the elements `%u` and `%v`, and `addend` the sum `%s`."""
    wide = product.d if product.d in ("f64", "s32") else "f32"
    store = f"st.global.{wide} [%rd0], %s;"
    if product.d == "f16":
        store = "cvt.rn.f16.f32 %h0, %s; st.global.b16 [%rd0], %h0;"
    size = bits(wide) // 8
    widened = "".join(
        f""".local .{wide} wide_{name}[{count}]; mov.u32 %r0, 0; mov.u32 %r1, wide_{name};
        WIDEN_{name}: {element(name, type, "%r0", "%u")} st.local.{wide} [%r1], %u;
        add.u32 %r1, %r1, {size}; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, {count};
        @%p0 bra WIDEN_{name};"""
        for name, type, rows in [("a", product.a, product.m), ("b", product.b, product.n)]
        for count in [copies * rows * product.k]
    )
    terms = "".join(
        f"""ld.local.{wide} %u, [%r1+{k * size}]; ld.local.{wide} %v, [%r2+{k * size}]; {twist}
        {"mad.lo" if wide == "s32" else "fma.rn"}.{wide} %s, %u, %v, %s;"""
        for k in range(product.k)
    )
    return f""".reg .{wide} %s, %u, %v; {widened} mov.u32 %r0, 0;
    CELL: {element("c", product.c, "%r0", "%s")} {addend} div.u32 %r1, %r0, {product.n};
    div.u32 %r2, %r1, {product.m}; rem.u32 %r3, %r0, {product.n};
    mad.lo.u32 %r2, %r2, {product.n}, %r3;
    mov.u32 %r3, wide_a; mad.lo.u32 %r1, %r1, {product.k * size}, %r3;
    mov.u32 %r3, wide_b; mad.lo.u32 %r2, %r2, {product.k * size}, %r3; {terms}
    mad.wide.u32 %rd0, %r0, {bits(product.d) // 8}, %d; {store}
    add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, {copies * product.m * product.n}; @%p0 bra CELL;"""


class Kernel:
    def __init__(self, threads=32):
        self.threads, self.offsets, self.lines = threads, [], []

    def point(self, base, offsets):
        """Sets %rd0 to the base plus this thread's offset."""
        self.lines.append(f"ld.global.u32 %r0, [%table_t+{4 * len(self.offsets)}];")
        self.lines.append(f"mad.wide.u32 %rd0, %r0, 1, {base};")
        self.offsets += offsets

    def fragment(self, role, type, count, index):
        """Loads registers, or stores those of D. `index(thread, i)` is where element i lies."""
        size, whole = bits(type), max(bits(type), 32)
        names = [f"%{role}{n}" for n in range(count * size // whole)]
        for n, name in enumerate(names):
            first, parts = n * whole // size, ["%h0", "%h1"] if size == 16 else [name]
            if role == "d" and size == 16:
                self.lines.append(f"mov.b32 {{%h0, %h1}}, {name};")
            for i, part in enumerate(parts, first):
                self.point(f"%{role}", [index(t, i) * size // 8 for t in range(self.threads)])
                kind = f"global.b{16 if size == 16 else whole}"
                move = f"st.{kind} [%rd0], {part};" if role == "d" else f"ld.{kind} {part}, [%rd0];"
                self.lines.append(move)
            if role != "d" and size == 16:
                self.lines.append(f"mov.b32 {name}, {{%h0, %h1}};")
        return names

    def against(self, reference, arrays):
        if self.offsets:
            values = ",".join(map(str, self.offsets))
            arrays = arrays | {"table": f"u32[{len(self.offsets)}]:in={values}"}
        return compare(reference, "\n".join(self.lines), arrays, SHARED, block2=self.threads)


def vector(names):
    return "{" + ", ".join(names) + "}"


def declared(product):
    return f".reg .b{max(bits(product.d), 32)} %a<64>, %b<64>, %c<64>, %d<64>;"


# By (m, k, bits): the row and column in A, and the row in B, of element i. `g` is the ISA's groupID
# and `t` its threadID_in_group. The column in B is always `g`.
FORMULAS = {
    (8, 4, 64): lambda g, t, i: (g, t, t),
    (8, 16, 8): lambda g, t, i: (g, t * 4 + i, t * 4 + i),
    (8, 32, 4): lambda g, t, i: (g, t * 8 + i, t * 8 + i),
    (8, 128, 1): lambda g, t, i: (g, t * 32 + i, t * 32 + i),
    (16, 4, 32): lambda g, t, i: (g + 8 * i, t, t),
    (16, 4, 64): lambda g, t, i: (g + 8 * i, t, t),
    (16, 8, 16): lambda g, t, i: (g + 8 * (i >= 2), t * 2 + (i & 1), t * 2 + i),
    (16, 8, 32): lambda g, t, i: (g + 8 * (i % 2), t + 4 * (i >= 2), t + 4 * i),
    (16, 8, 64): lambda g, t, i: (g + 8 * (i % 2), t + 4 * (i >= 2), t + 4 * i),
    (16, 16, 8): lambda g, t, i: (g + 8 * (i >= 4), t * 4 + (i & 3), t * 4 + i),
    (16, 16, 16): lambda g, t, i: two_by_two(g, t, i, 2),
    (16, 16, 64): lambda g, t, i: (g + 8 * (i % 2), i * 2 - 2 * (i % 2) + t, t + i * 4),
    (16, 32, 4): lambda g, t, i: (g + 8 * (i >= 8), t * 8 + (i & 7), t * 8 + (i & 7)),
    (16, 32, 8): lambda g, t, i: two_by_two(g, t, i, 4),
    (16, 64, 4): lambda g, t, i: two_by_two(g, t, i, 8),
    (16, 128, 1): lambda g, t, i: (g + 8 * (i >= 32), t * 32 + (i & 31), t * 32 + i),
    (16, 256, 1): lambda g, t, i: two_by_two(g, t, i, 32),  # the ISA omits `& 0x1F` for i < 64
}


def two_by_two(g, t, i, each):
    """The ISA's formulas for four registers of A differ only in the elements that `each` holds."""
    row, along = g if i < each or 2 * each <= i < 3 * each else g + 8, t * each + i % each
    return row, along + 4 * each * (i >= 2 * each), along + 4 * each * (i >= each)


def indices(product):
    """For A, B and C. The warps of a `wgmma` take 16 rows each, and its C goes on by 8 columns."""
    formula = FORMULAS[min(product.m, 16), product.k, bits(product.a)]

    def a(thread, i):
        row, column, _ = formula(thread % 32 >> 2, thread % 4, i)
        return (thread // 32 * 16 + row) * product.k + column

    def b(lane, i):
        return (lane >> 2) * product.k + formula(lane >> 2, lane % 4, i)[2]

    def c(thread, i):
        row = thread // 32 * 16 + (thread % 32 >> 2) + 8 * (i % 4 >= 2)
        return row * product.n + i // 4 * 8 + thread % 4 * 2 + (i & 1)

    return a, b, c, c


def quad_indices(product, layouts):
    """`m8n8k4` on f16: four products, each held by a low and a high group of four lanes."""

    def operand(runs_along_k):
        def index(lane, i):
            outer, k = (lane % 4, i) if runs_along_k else (i, lane % 4)
            return lane // 4 % 4 * 32 + (outer + 4 * (lane >= 16)) * 4 + k

        return index

    def accumulator(type):
        def index(lane, i):
            row, column = (lane & 1) + (i & 2), (i & 4) + (lane & 2) + (i & 1)
            row, column = (lane % 4, i) if type == "f16" else (row, column)
            return lane // 4 % 4 * 64 + (row + 4 * (lane >= 16)) * 8 + column

        return index

    a, b = operand(layouts.startswith("row")), operand(layouts.endswith("col"))
    return a, b, accumulator(product.c), accumulator(product.d)


def mma(text, layouts="row.col", swap=None, values=None):
    product, kernel = Product.of(text), Kernel()
    copies = 4 if (product.m, product.a) == (8, "f16") else 1
    where = dict(zip("abcd", quad_indices(product, layouts) if copies > 1 else indices(product)))
    sizes = {
        "a": product.m * product.k,
        "b": product.n * product.k,
        "c": product.m * product.n,
        "d": product.m * product.n,
    }

    def fragment(role):
        return kernel.fragment(
            role, getattr(product, role), sizes[role] * copies // 32, where[role]
        )

    kernel.lines.append(declared(product))
    registers, place = {role: fragment(role) for role in "abc"}, len(kernel.lines)
    registers["d"] = fragment("d")
    if swap:
        registers[swap][:2] = registers[swap][1::-1]
    shape, types = text.split(".", 1)
    operands = ", ".join(vector(registers[role]) for role in "dabc")
    kernel.lines.insert(place, f"mma.sync.aligned.{shape}.{layouts}.{types} {operands};")
    twist = "xor.b32 %u, %u, %v; mov.b32 %v, 1;" if "xor" in text else ""
    return kernel.against(plain(product, copies, twist), product.arrays(copies) | (values or {}))


def forms(shapes, types):
    return [f"{shape}.{it}" for shape in shapes.split() for it in types.split()]


DENSE = [
    *forms("m16n8k8 m16n8k16", "f32.f16.f16.f32 f16.f16.f16.f16 f32.bf16.bf16.f32"),
    *forms("m16n8k4 m16n8k8", "f32.tf32.tf32.f32"),
    *forms("m16n8k16 m16n8k32", "f32.e4m3.e5m2.f32 f16.e5m2.e4m3.f16"),
    *forms("m8n8k4 m16n8k4 m16n8k8 m16n8k16", "f64.f64.f64.f64"),
    *forms("m8n8k16 m16n8k16 m16n8k32", "s32.s8.u8.s32 s32.u8.s8.s32"),
    *forms("m8n8k32", "s32.u4.s4.s32"),
    *forms("m16n8k32 m16n8k64", "s32.s4.u4.s32"),
]


@pytest.mark.parametrize("text", DENSE)
def test_mma_is_the_plain_product(text):
    assert mma(text).verdict == "equivalent"


@pytest.mark.parametrize("form", ["m8n8k128.and", "m8n8k128.xor", "m16n8k128.xor", "m16n8k256.and"])
def test_mma_on_single_bits_counts_them(form):
    product = Product.of(text := form.replace(".", ".s32.b1.b1.s32.") + ".popc")
    values = {
        name: f"u32[{count}]:in={','.join(str(seed ** (n + 20) % 2**32) for n in range(count))}"
        for name, seed, count in [
            ("a", 77, product.m * product.k // 32),
            ("b", 91, product.n * product.k // 32),
        ]
    }
    assert mma(text, values=values).verdict == "equivalent"


@pytest.mark.parametrize("layouts", ["row.col", "row.row", "col.col", "col.row"])
@pytest.mark.parametrize("types", ["f32.f16.f16.f32", "f32.f16.f16.f16", "f16.f16.f16.f16"])
def test_m8n8k4_on_f16_is_four_plain_products(layouts, types):
    assert mma(f"m8n8k4.{types}", layouts).verdict == "equivalent"


@pytest.mark.parametrize(
    ("text", "role"),
    [
        *(("m16n8k16.f32.f16.f16.f32", role) for role in "abcd"),
        ("m8n8k4.f32.f16.f16.f32", "a"),
        ("m16n8k8.f32.tf32.tf32.f32", "b"),
        ("m16n8k4.f64.f64.f64.f64", "a"),
        ("m16n8k16.f32.e4m3.e5m2.f32", "a"),
        ("m16n8k16.s32.s8.u8.s32", "a"),
    ],
)
def test_mma_with_two_registers_swapped_is_different(text, role):
    assert mma(text, swap=role).verdict == "different"


@pytest.mark.parametrize(
    ("modifier", "a", "c", "expected"),
    [
        ("", 0x01010101, 2**31 - 1, -(2**31) + 15),
        (".satfinite", 0x01010101, 2**31 - 1, 2**31 - 1),
        (".satfinite", 0xFFFFFFFF, -(2**31), -(2**31)),
        (".satfinite", 0xFFFFFFFF, 6, -10),
    ],
)
def test_integer_mma_wraps_unless_it_saturates(modifier, a, c, expected):
    body = f"""mov.b32 %r2, {a}; mov.b32 %r3, 0x01010101; mov.b32 %r4, {c};
    mma.sync.aligned.m8n8k16.row.col{modifier}.s32.s8.s8.s32 {{%r0, %r1}}, {{%r2}}, {{%r3}},
      {{%r4, %r4}}; st.global.u32 [%y_t], %r0;"""
    assert outputs(body, {"y": "i32[32]:out"}, block=32)["y"] == [expected] * 32


# Row r of the matrices is at `%r9`, given by lane r. Rows lie 32 bytes apart, in reverse.
ROWS = "mov.u32 %r9, tile; sub.u32 %r8, 31, %t; mad.lo.u32 %r9, %r8, 32, %r9;"
NUMBER_ROWS = "".join(
    f"mad.lo.u32 %r8, %t, 8, {n}; st.shared.u16 [%r9+{2 * n}], %r8;" for n in range(8)
)
SYNC = "bar.warp.sync -1;"


def held(matrix, lane, half, transposed):
    """Four lanes hold a row, or a column if transposed. Elements are numbered by rows."""
    line, along = lane // 4, lane % 4 * 2 + half
    return 64 * matrix + (8 * along + line if transposed else 8 * line + along)


def halves(body, count):
    """The halves of each of %r0, %r1, ..., lane by lane."""
    body += "mad.wide.u32 %rd0, %t, 4, %y;"
    body += "".join(f"st.global.u32 [%rd0+{128 * n}], %r{n};" for n in range(count))
    return outputs(body, {"y": f"u16[{64 * count}]:out"}, top=SHARED, block=32)["y"]


def in_fragments(count, transposed):
    return [held(m, n // 2, n % 2, transposed) for m in range(count) for n in range(64)]


def move(kind, count, transposed=""):
    operands = [vector([f"%r{n}" for n in range(count)]), "[%r9]"][:: 1 if kind == "ld" else -1]
    return f"{kind}matrix.sync.aligned.m8n8.x{count}{transposed}.shared.b16 {', '.join(operands)};"


OWN_NUMBERS = "".join(f"mad.lo.u32 %r{n}, %t, 0x20002, {0x10000 + 0x400040 * n};" for n in range(4))


@pytest.mark.parametrize("transposed", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix_gives_each_four_lanes_a_row(count, transposed):
    unused = f"setp.ge.u32 %p0, %t, {8 * count}; @%p0 mov.u32 %r9, 1;"
    body = ROWS + NUMBER_ROWS + SYNC + unused + move("ld", count, transposed)
    assert halves(body, count) == in_fragments(count, transposed)


@pytest.mark.parametrize("transposed", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_stmatrix_takes_a_row_from_each_four_lanes(count, transposed):
    body = ROWS + OWN_NUMBERS + move("st", count, transposed) + SYNC
    body += f"""setp.ge.u32 %p0, %t, {8 * count}; @%p0 exit; mad.wide.u32 %rd0, %t, 16, %y;
    ld.shared.v4.u32 {{%r0, %r1, %r2, %r3}}, [%r9];
    st.global.v4.u32 [%rd0], {{%r0, %r1, %r2, %r3}};"""
    found = outputs(body, {"y": "u16[256]:out"}, top=SHARED, block=32)["y"]
    assert [found[place] for place in in_fragments(count, transposed)] == [*range(64 * count)]


def test_movmatrix_transposes():
    body = OWN_NUMBERS + "movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0;"
    assert halves(body, 1) == in_fragments(1, transposed=True)


@pytest.mark.parametrize(
    ("body", "block", "verdicts"),
    [
        ("add.u32 %r9, %r9, 8;" + move("ld", 1), 32, ["misaligned"]),
        ("add.u32 %r9, %r9, 16384;" + move("ld", 1), 32, ["out-of-bounds"]),
        ("mov.u32 %r9, tile;" + OWN_NUMBERS + move("st", 1), 32, ["race"]),
        ("setp.eq.u32 %p0, %t, 31; @%p0 exit;" + move("ld", 1), 32, ["deadlock", "unknown"]),
        (move("ld", 1), 16, ["deadlock", "unknown"]),
    ],
    ids=["odd row", "row outside", "rows overlap", "a lane has exited", "half a warp"],
)
def test_a_bad_matrix_move_is_refused(body, block, verdicts):
    assert analyze(ROWS + body, top=SHARED, block=block).verdict in verdicts


def wmma(text, counts, layouts="row.col", stride=""):
    product, kernel, (shape, types) = Product.of(text), Kernel(), text.split(".", 1)
    a, b, c = (vector(f"%{role}{n}" for n in range(size)) for role, size in zip("abc", counts))
    d = c.replace("c", "d")
    kernel.lines = [
        declared(product),
        f"wmma.load.a.sync.aligned.{layouts[:3]}.{shape}.global.{product.a} {a}, [%a]{stride};",
        f"wmma.load.b.sync.aligned.{layouts[4:]}.{shape}.{product.b} {b}, [%b], {product.k};",
        f"wmma.load.c.sync.aligned.row.{shape}.global.{product.c} {c}, [%c];",
        f"wmma.mma.sync.aligned.{layouts}.{shape}."
        f"{f'{product.d}.{product.c}' if product.a == 'f16' else types}",
        f"{d}, {a}, {b}, {c};",
        f"wmma.store.d.sync.aligned.row.{shape}.global.{product.d} [%d], {d};",
    ]
    return kernel.against(plain(product), product.arrays())


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        *((it, (8, 8, 8)) for it in forms("m16n16k16 m8n32k16 m32n8k16", "f32.f16.f16.f32")),
        ("m16n16k16.f16.f16.f16.f16", (8, 8, 4)),
        ("m16n16k16.f32.bf16.bf16.f32", (4, 4, 8)),
        ("m8n32k16.f32.bf16.bf16.f32", (2, 8, 8)),
        ("m16n16k8.f32.tf32.tf32.f32", (4, 4, 8)),
        ("m16n16k16.s32.s8.s8.s32", (2, 2, 8)),
        ("m32n8k16.s32.u8.u8.s32", (4, 1, 8)),
        ("m8n8k4.f64.f64.f64.f64", (1, 1, 2)),
    ],
)
def test_wmma_is_the_plain_product(text, counts):
    assert wmma(text, counts).verdict == "equivalent"


@pytest.mark.parametrize(
    ("layouts", "stride", "verdict"),
    [
        ("col.col", "", "different"),
        ("row.row", "", "different"),
        ("row.col", ", 32", "out-of-bounds"),
        ("row.col", ", 12", "misaligned"),
    ],
)
def test_wmma_with_the_wrong_layout_or_stride_is_refused(layouts, stride, verdict):
    assert wmma("m16n16k16.f32.f16.f16.f32", (8, 8, 8), layouts, stride).verdict == verdict


def canonical(outer, k, size, swizzle, transposed, leading, stride):
    """The byte offset in the ISA's canonical layouts, with Swizzle<B, 4, 3> applied."""
    each, pieces = 16 // size, max(swizzle // 16, 1)
    if transposed:
        across, down = (leading, stride) if swizzle else (stride, leading)
        offset = outer % (each * pieces) * size + outer // (each * pieces) * across
        offset += k % 8 * pieces * 16 + k // 8 * down
    else:
        offset = outer % 8 * pieces * 16 + outer // 8 * stride
        offset += k % each * size + k // each * (16 if swizzle else leading)
    return offset ^ (offset >> 7 & pieces - 1) << 4


FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
WAIT = COMMIT + "wgmma.wait_group.sync.aligned 0;"
READY, NEGATE = "fence.proxy.async; bar.sync 0;", "neg.f32 %u, %u;"


def wgmma(text, swizzle=0, transposed=(0, 0), a_in_registers=False, scales=(1, 1, 1), **edits):
    """`scales` are those of D, A and B. `told` is the swizzle that the descriptors claim."""
    before, after = edits.pop("before", READY), edits.pop("after", WAIT)
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[edits.pop("told", swizzle)]
    product, kernel = Product.of(f"{text}.{text.split('.')[1]}"), Kernel(128)
    size, (index_a, _, index_c, _) = bits(product.a) // 8, indices(product)
    kernel.lines.append(declared(product) + f"mov.u64 %rd1, tile; setp.ne.u32 %p1, {scales[0]}, 0;")

    def staged(role, count, start, is_transposed, descriptor):
        leading, stride = (2048, 1024) if is_transposed and swizzle else (128, 1024)
        for first in range(0, count * product.k, 128):
            places = [divmod(first + thread, product.k) for thread in range(128)]
            layout = size, swizzle, is_transposed, leading, stride
            kernel.point("%rd1", [start + canonical(*place, *layout) for place in places])
            kernel.lines.append(f"ld.global.b{8 * size} %r1, [%{role}_t+{first * size}];")
            kernel.lines.append(f"st.shared.b{8 * size} [%rd0], %r1;")
        kernel.lines.append(
            f"add.u64 %rd0, %rd1, {start}; and.b64 %rd0, %rd0, 0x3ffff; shr.u64 %rd0, %rd0, 4;"
            f"or.b64 {descriptor}, %rd0, {mode << 62 | stride >> 4 << 32 | leading >> 4 << 16};"
        )
        return descriptor

    if a_in_registers:
        a = vector(kernel.fragment("a", product.a, product.k // 2, index_a))
    else:
        a = staged("a", 64, 0, transposed[0], "%rd2")
    b = staged("b", product.n, 8192, transposed[1], "%rd3")
    c = kernel.fragment("c", product.c, product.n // 2, index_c)
    rest = [*scales[1:]] * (product.d != "s32") + [*transposed[a_in_registers:]] * (size == 2)
    operands = ", ".join([vector(c), a, b, "%p1", *map(str, rest)])
    issue = f"wgmma.mma_async.sync.aligned.{text} {operands};"
    kernel.lines += [before, FENCE, issue, after.replace("AGAIN", issue)]
    kernel.lines += [f"mov.b32 %d{n}, {name};" for n, name in enumerate(c)]
    kernel.fragment("d", product.d, product.n // 2, index_c)
    return kernel.against(plain(product, **edits), product.arrays())


@pytest.mark.parametrize("transposed", [(0, 0), (1, 1)], ids=["k-major", "mn-major"])
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_wgmma_reads_the_canonical_layouts(swizzle, transposed):
    assert wgmma("m64n24k16.f32.f16.f16", swizzle, transposed).verdict == "equivalent"


@pytest.mark.parametrize(
    ("text", "a_in_registers"),
    [
        *((it, True) for it in forms("m64n8k16", "f32.bf16.bf16 f16.f16.f16")),
        *(("m64n16k8.f32.tf32.tf32", it) for it in (False, True)),
        ("m64n8k32.f32.e4m3.e5m2", False),
        ("m64n8k32.s32.s8.u8", True),
    ],
)
def test_wgmma_is_the_plain_product(text, a_in_registers):
    transposed = 0, int("f16" in text)
    assert wgmma(text, 64, transposed, a_in_registers=a_in_registers).verdict == "equivalent"


SCRIBBLE = "setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u16 [tile+8192], 0;"


VARIANTS = {
    "no accumulator": ("equivalent", {"scales": (0, 1, 1), "addend": "mov.f32 %s, 0.0;"}),
    "A negated": ("equivalent", {"scales": (1, -1, 1), "twist": NEGATE}),
    "B negated": ("equivalent", {"scales": (1, 1, -1), "twist": NEGATE}),
    "accumulator dropped": ("different", {"scales": (0, 1, 1)}),
    "two in flight": ("equivalent", {"after": "AGAIN" + WAIT, "twist": "add.f32 %u, %u, %u;"}),
    "wrong swizzle": ("different", {"swizzle": 32, "told": 0}),
    "no barrier before": ("race", {"before": ""}),
    "accumulator read before its wait": ("race", {"after": COMMIT}),
    "not committed": ("race", {"after": WAIT.removeprefix(COMMIT)}),
    "left in flight": ("race", {"after": WAIT.replace("0", "1")}),
    "an empty group counts": ("equivalent", {"after": COMMIT + WAIT.replace("0", "1")}),
    "operand overwritten in flight": ("race", {"after": "bar.sync 0;" + SCRIBBLE + WAIT}),
    "operand overwritten afterwards": ("equivalent", {"after": WAIT + "bar.sync 0;" + SCRIBBLE}),
}


@pytest.mark.parametrize(("verdict", "options"), VARIANTS.values(), ids=VARIANTS)
def test_wgmma_follows_its_scales_and_groups(verdict, options):
    assert wgmma("m64n8k16.f32.f16.f16", **options).verdict == verdict
