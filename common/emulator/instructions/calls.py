"""Calls of printf and assert. The parser has already inlined every function with a body."""

from __future__ import annotations

import re
import struct

import numpy as np

from common.emulator import spaces
from common.emulator.decoder import Op, instruction
from common.emulator.faults import KernelFault, Site
from common.emulator.lanes import Lanes, lanes_of
from common.emulator.numerics import U64
from common.emulator.syntax import Name, Vector
from common.emulator.warp import Run, Warp
from common.sizes import round_up

_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)(h*)(l*|z)([diuoxXcspfFeEgG%])")


class _Thread:
    """One lane's view of memory."""

    def __init__(self, warp: Warp, lane: int, site: Site) -> None:
        self._where = warp, lanes_of(1 << lane), site

    def read(self, address: int, code: str, space: str = "generic") -> int:
        data = spaces.load(*self._where, space, np.array([address]), struct.calcsize(code))
        value: int = struct.unpack(code, data.tobytes())[0]
        return value

    def string(self, address: int) -> str:
        text = bytearray()
        while byte := self.read(address + len(text), "B"):
            text.append(byte)
        return text.decode(errors="replace")

    def format(self, template: str, arguments: int) -> str:
        """The arguments lie in a row, each aligned to its size, with floats widened to doubles."""

        def convert(match: re.Match[str]) -> str:
            nonlocal arguments
            flags, _, wide, kind = match.groups()
            if kind == "%":
                return kind
            code = "d" if kind in "fFeEgG" else "Q" if wide or kind in "sp" else "I"
            size = struct.calcsize(code)
            arguments = round_up(arguments, size) + size
            value = self.read(arguments - size, code.lower() if kind in "di" else code)
            specifier = "%" + flags + kind if kind != "p" else "%#x"
            return specifier % (self.string(value) if kind == "s" else value)

        return _CONVERSION.sub(convert, template)


@instruction("call")
def call(op: Op) -> Run:
    op.ignore("uni")
    *_, callee, passed = op.operands(2, 3)
    name, items = op.expect(callee, Name).text, op.expect(passed, Vector).items
    if name not in ("vprintf", "__assertfail") or len(items) < 2:
        raise op.error(f"calls {name}, which has no body in this module")
    slots = [op.lane_value(item, U64) for item in items[:2]]

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.ids:
            thread = _Thread(warp, lane, op.site)
            text, arguments = (thread.read(slot(warp, lane), "Q", "local") for slot in slots)
            if name != "vprintf":
                raise KernelFault(
                    "trap", f"lane {lane} fails the assertion `{thread.string(text)}`"
                )
            print(thread.format(thread.string(text), arguments), end="")

    return run
