"""Any text is either run, or refused with its line."""

import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ladder
from common.emulator.program import load
from tests.emulator.kernels import run
from tests.emulator.probes import PROBES
from tests.emulator.probes.probe import module, save

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=300)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("frobnicate.b32 %r0, %r1;", "does not know `frobnicate.b32`"),
        ("add.odd.u32 %r0, %r1, %r2;", "does not model: .odd"),
        ("add.u32 %r0, %r1;", "takes 3 operands, not 2"),
        ("add.u32 %r0, %r1, %r80;", "%r80, which is not a declared register"),
        ("add.u64 %r0, %r1, %r2;", "cannot use %r0"),
        ("ld.global.b32 %r0, %d0;", "kind address"),
        ("bra NOWHERE;", "unknown label NOWHERE"),
        ("add.u32 %r0 %r1;", "cannot parse `add.u32 %r0 %r1;`"),
        ("mov.u32 %r0, 09;", "not a number"),
        ("tcgen05.fence::after_thread_sync;", "does not exist on sm_90a"),
    ],
)
def test_refused_with_its_line_even_where_it_would_never_run(statement, message):
    body = f"ret;\n{statement}"
    with pytest.raises(ladder.PtxError, match=re.escape(message)) as caught:
        run(body)
    assert module(body).split("\n")[caught.value.line - 1] == statement


@pytest.mark.parametrize("text", ["", "hello", ".version 8.7", module("")[:-5]])
def test_no_kernel(text):
    with pytest.raises(ladder.PtxError):
        ladder.emulate(text, grid=1, block=1)


def test_inner_scopes_repeat_labels_and_registers():
    count = """{{ .reg .b32 %r0; mov.u32 %r0, 0;
    L: add.u32 %r0, %r0, 1; add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r0, {}; @%p0 bra L; }}"""
    body = "mov.u32 %r0, 77; mov.u32 %r1, 0;" + count.format(3) + count.format(4)
    assert run(body + save("%r0", "%r1"), block=1)[0][:2].tolist() == [77, 7]


@SEEDED
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from(["{}", "{:#x}", "0X{:X}", "{}U", "0{:o}", "{:#b}", "0f{:08X}"]),
    st.lists(
        st.sampled_from([" ", "\t", "\r\n", "/* ; } */", " // ; {\n"]), min_size=4, max_size=4
    ),
)
def test_numbers_spacing_and_comments(value, spelling, gaps):
    body = "mov.b32{}%r0{},{}{}{};".format(*gaps[:3], spelling.format(value), gaps[3])
    assert run(body + save("%r0"), block=1)[0][0].item() % 2**32 == value


@SEEDED
@given(st.sampled_from(list(PROBES)), st.data())
def test_a_damaged_module_raises_nothing_but_ptx_errors(name, data):
    tokens = re.findall(r"\s+|[%\w]+|.", module(PROBES[name].body))
    solid = [index for index, token in enumerate(tokens) if token.strip()]
    for _ in range(data.draw(st.integers(1, 3))):
        victim = data.draw(st.sampled_from(solid[len(solid) // 3 :]))
        tokens[victim] = data.draw(
            st.sampled_from(["", "_", "{", "]", "|", "-1", "1.5", "!", *tokens])
        )
    with contextlib.suppress(ladder.PtxError):
        assert load("".join(tokens), None).code
