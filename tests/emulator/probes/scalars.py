"""One instruction at a time, on edge cases and random operands."""

import itertools

import ml_dtypes
import numpy as np

from tests.emulator.probes.probe import Probe

THREADS = 96

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
EDGES = [
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    1.5,
    2.5,
    -2.5,
    448,
    464,
    65504,
    65520,
    2**-9,
    2**-10,
    2**-24,
    2**-25,
]
EDGES += [1e-40, -1e-40, 1e-310, 2**31, -(2**31), 2**32, 2**63, 3e38, np.inf, -np.inf, np.nan]
WIDTHS = {
    "p": 32,
    "amount": 32,
    "lane": 32,
    "divisor": 32,
    "few": 32,
    "overlapping": 32,
    "e4m3x2": 16,
    "e5m2x2": 16,
}
WIDTHS |= {"f16x2": 32, "bf16x2": 32}


def width(kind):
    return WIDTHS.get(kind) or int(kind.lstrip("bsuf"))


def values(kind, random):
    """One value for each thread, as 64 bits."""
    if kind in ("f16x2", "bf16x2"):
        return values(kind[:-2], random) | values(kind[:-2], random) << np.uint64(16)
    if kind in FLOATS:
        wide = random.standard_normal(THREADS) * 2.0 ** random.randint(-12, 13, THREADS)
        # Short mantissas land on ties.
        coarse = random.randint(-4096, 4096, THREADS) * 2.0 ** random.randint(-12, 3, THREADS)
        mixed = np.choose(
            random.randint(3, size=THREADS), [wide, coarse, random.choice(EDGES, THREADS)]
        )
        with np.errstate(all="ignore"):
            return mixed.astype(FLOATS[kind]).view(f"u{width(kind) // 8}").astype(np.uint64)
    if kind == "p":  # One warp is all true, one all false, and one mixed.
        return np.concatenate([np.ones(32), np.zeros(32), random.randint(2, size=32)]).astype(
            np.uint64
        )
    if kind == "overlapping":  # Neither AND nor OR of a warp's values is trivial.
        return values("b32", random) & np.uint64(0xF0F0_FF0F) | np.uint64(0x0100_0010)
    if limit := {"amount": 70, "lane": 32, "few": 3}.get(kind):
        return random.randint(limit, size=THREADS).astype(np.uint64)
    top = 1 << width(kind) - 1
    edges = np.array([0, 1, 2, top - 1, top, top + 1, 2 * top - 1], np.uint64)
    bits = np.frombuffer(random.bytes(8 * THREADS), np.uint64) >> np.uint64(64 - width(kind))
    small = bits >> random.randint(width(kind), size=THREADS).astype(np.uint64)
    mixed = np.choose(random.randint(3, size=THREADS), [bits, small, random.choice(edges, THREADS)])
    return np.where(mixed == 0, np.uint64(7), mixed) if kind == "divisor" else mixed


def register(kind, index):
    return (
        f"%p{index}"
        if kind == "p"
        else f"%{ {8: 'h', 16: 'h', 32: 'r', 64: 'd'}[width(kind)] }{index}"
    )


def scalar(opcode, result, *sources, tail=""):
    lines = ["mad.wide.u32 in, t, 8, in;", f"mad.wide.u32 out, t, {width(result) // 8}, out;"]
    for index, kind in enumerate(sources, 1):
        target = register("b32" if kind == "p" else kind, index)
        lines.append(f"ld.global.b{width(kind)} {target}, [in+{8 * THREADS * (index - 1)}];")
        if kind == "p":
            lines.append(f"setp.ne.u32 %p{index}, {target}, 0;")
    operands = ", ".join(register(kind, index) for index, kind in enumerate((result, *sources)))
    lines.append(f"{opcode} {operands}{tail};")
    if result == "p":
        lines.append("selp.b32 %r0, 1, 0, %p0;")
    lines.append(
        f"st.global.b{width(result)} [out], {register('b32' if result == 'p' else result, 0)};"
    )
    return Probe(
        opcode + tail,
        "\n".join(lines),
        THREADS * width(result) // 8,
        lambda random: np.concatenate([values(kind, random) for kind in sources]),
        threads=THREADS,
    )


def integers():
    for kind in ("s16", "u32", "s32", "u64", "s64"):
        for name in ("add", "sub", "min", "max", "mul.lo", "mul.hi"):
            yield scalar(f"{name}.{kind}", kind, kind, kind)
        yield scalar(f"mad.hi.{kind}", kind, kind, kind, kind)
        yield scalar(f"shr.{kind}", kind, kind, "amount")
        yield scalar(f"setp.lt.{kind}", "p", kind, kind)
    for kind in ("u32", "s32"):
        wide = kind.replace("32", "64")
        yield scalar(f"mad.wide.{kind}", wide, kind, kind, wide)
        yield scalar(f"div.{kind}", kind, kind, "divisor")
        yield scalar(f"rem.{kind}", kind, kind, "divisor")
        yield scalar(f"bfe.{kind}", kind, kind, "amount", "amount")
        yield scalar(f"bfind.{kind}", "u32", kind)
        yield scalar(f"bfind.shiftamt.{kind}", "u32", kind)
        yield scalar(f"sad.{kind}", kind, kind, kind, kind)
        yield scalar(f"dp4a.{kind}.s32", "s32", kind, kind, kind)
    for kind in ("b32", "b64"):
        yield scalar(f"shl.{kind}", kind, kind, "amount")
        yield scalar(f"popc.{kind}", "u32", kind)
        yield scalar(f"clz.{kind}", "u32", kind)
        yield scalar(f"brev.{kind}", kind, kind)
        yield scalar(f"bfi.{kind}", kind, kind, kind, "amount", "amount")
    for mode in ("l.wrap", "l.clamp", "r.wrap", "r.clamp"):
        yield scalar(f"shf.{mode}.b32", "b32", "b32", "b32", "amount")
    for table in (0xE4, 0x96, 0x01, 0xF8):
        yield scalar("lop3.b32", "b32", "b32", "b32", "b32", tail=f", {table}")
    yield scalar("prmt.b32", "b32", "b32", "b32", "b32")
    yield scalar("prmt.b32", "b32", "b32", "b32", tail=", 0x7C32")
    yield scalar("add.sat.s32", "s32", "s32", "s32")
    yield scalar("abs.s32", "s32", "s32")
    yield scalar("setp.hi.and.u32", "p", "u32", "u32", "p")
    yield scalar("selp.b64", "b64", "b64", "b64", "p")


def floats():
    for mode in ("rn", "rz", "rm", "rp", "rn.ftz", "rn.sat"):
        for name, count in (("add", 2), ("sub", 2), ("mul", 2), ("fma", 3)):
            yield scalar(f"{name}.{mode}.f32", *["f32"] * (count + 1))
    for kind in ("f16", "f16x2", "bf16x2"):
        for name, count in (
            ("add.rn", 2),
            ("mul.rn", 2),
            ("fma.rn", 3),
            ("min", 2),
            ("max.NaN", 2),
        ):
            yield scalar(f"{name}.{kind}", *[kind] * (count + 1))
    for name, count in (("div.rn", 2), ("sqrt.rn", 1), ("rcp.rn", 1), ("min", 2), ("max", 2)):
        yield scalar(f"{name}.f32", *["f32"] * (count + 1))
    for test in ("lt", "ne", "geu", "neu", "nan"):
        yield scalar(f"setp.{test}.f32", "p", "f32", "f32")


def conversions():
    for to, source in itertools.permutations(("s8", "u16", "s32", "u32", "s64"), 2):
        yield scalar(f"cvt.{to}.{source}", to, source)
    for to, source in (("s8", "s32"), ("u16", "s32"), ("s32", "u64")):
        yield scalar(f"cvt.sat.{to}.{source}", to, source)
    for mode, to in itertools.product(("rn", "rz", "rm", "rp"), ("f16", "bf16")):
        yield scalar(f"cvt.{mode}.{to}.f32", to, "f32")
    for mode, source in itertools.product(("rn", "rz"), ("s32", "u32", "s64", "u64")):
        yield scalar(f"cvt.{mode}.f32.{source}", "f32", source)
    for mode, to in itertools.product(("rni", "rzi", "rmi"), ("s32", "u32", "s64", "f32")):
        yield scalar(f"cvt.{mode}.{to}.f32", to, "f32")
    for form in ("rn.f16x2", "rz.bf16x2", "rn.bf16x2", "rn.relu.f16x2", "rn.satfinite.f16x2"):
        yield scalar(f"cvt.{form}.f32", "b32", "f32", "f32")
    for kind in ("e4m3x2", "e5m2x2"):
        yield scalar(f"cvt.rn.satfinite.{kind}.f32", kind, "f32", "f32")
        yield scalar(f"cvt.rn.satfinite.{kind}.f16x2", kind, "f16x2")
        yield scalar(f"cvt.rn.f16x2.{kind}", "f16x2", kind)
    yield scalar("cvt.f32.f16", "f32", "f16")
    yield scalar("cvt.rzi.s32.f64", "s32", "f64")
    yield scalar("cvt.rn.f64.s64", "f64", "s64")


def warp_wide():
    for mode, control in itertools.product(("up", "down", "bfly", "idx"), (0x1F, 0x181F, 0x1000)):
        yield scalar(f"shfl.sync.{mode}.b32", "b32", "b32", "lane", tail=f", {control}, -1")
    for form in ("add.s32", "min.u32", "min.s32", "max.s32", "and.b32", "or.b32", "xor.b32"):
        yield scalar(f"redux.sync.{form}", "b32", "overlapping", tail=", -1")
    for mode in ("all", "any", "uni"):
        yield scalar(f"vote.sync.{mode}.pred", "p", "p", tail=", -1")
    yield scalar("vote.sync.ballot.b32", "b32", "p", tail=", -1")
    yield scalar("match.any.sync.b32", "b32", "few", tail=", -1")


PROBES = [*integers(), *floats(), *conversions(), *warp_wide()]
