"""Integer instructions against the ISA's definitions, written on Python's unbounded integers."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.emulator.kernels import run


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


DEFINITIONS = {
    "add": lambda a, b, bits: a + b,
    "sub": lambda a, b, bits: a - b,
    "mul.lo": lambda a, b, bits: a * b,
    "mul.hi": lambda a, b, bits: a * b >> bits,
    "min": lambda a, b, bits: min(a, b),
    "max": lambda a, b, bits: max(a, b),
    "div": lambda a, b, bits: quotient(a, b),
    "rem": lambda a, b, bits: a - b * quotient(a, b),
    "shr": lambda a, b, bits: a >> min(b % 2**32, bits),
}


@pytest.mark.parametrize("kind", ["u16", "s16", "u32", "s32", "u64", "s64"])
@pytest.mark.parametrize("name", DEFINITIONS)
@settings(derandomize=True, deadline=None, database=None, max_examples=12)
@given(data=st.data())
def test_against_python(name, kind, data):
    bits = int(kind[1:])
    limits = np.iinfo(f"{'i' if kind[0] == 's' else 'u'}{bits // 8}")
    edges = st.sampled_from([limits.min, limits.max, 1, 2, bits, max(-1, limits.min)])
    values = edges | st.integers(limits.min, limits.max)
    pairs = data.draw(st.lists(st.tuples(values, values.filter(bool)), min_size=32, max_size=32))

    letter = {16: "h", 32: "r", 64: "d"}[bits]
    second = "%r2" if name == "shr" else f"%{letter}2"
    body = f"""mad.wide.u32 in, t, 16, in; mad.wide.u32 out, t, 8, out;
    ld.global.b{bits} %{letter}1, [in]; ld.global.b{32 if name == "shr" else bits} {second}, [in+8];
    {name}.{kind} %{letter}0, %{letter}1, {second}; st.global.b{bits} [out], %{letter}0;"""
    source = np.array([[value % 2**64 for value in pair] for pair in pairs], np.uint64)
    out, _ = run(body, torch.from_numpy(source), words=64)
    assert out.numpy().view(np.uint64).tolist() == [
        DEFINITIONS[name](a, b, bits) % 2**bits for a, b in pairs
    ]


def test_every_table_of_lop3():
    body = "".join(
        f"lop3.b32 %r0, 0xF0, 0xCC, 0xAA, {table}; and.b32 %r0, %r0, 255;"
        f"st.global.b32 [out+{4 * table}], %r0;"
        for table in range(256)
    )
    assert run(body, block=1)[0].tolist() == list(range(256))
