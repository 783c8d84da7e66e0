"""Descriptors as named fields. The bits are those of the PTX ISA's "Matrix Descriptors"."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from common.display.tables import Table
from common.runtime.tensor_map import TensorMap


class Field(NamedTuple):
    name: str
    low: int
    bits: int
    meaning: Callable[[int], Any] = int
    unit: str = ""


class Decoded(Table):
    """A table of fields. `decoded["swizzle"]` is the meaning of one."""

    def __init__(self, title: str, word: int, bits: int, fields: Sequence[Field]) -> None:
        self.title, self.word, self.bits, self.fields = title, word, bits, fields
        rows = [
            (field.name, _bits(field), self.stored(field), self.text(field)) for field in fields
        ]
        stray = word & ~sum((1 << field.bits) - 1 << field.low for field in fields)
        note = f"{title}: {word:#0{bits // 4 + 2}x}."
        note += f" It has bits that no field here explains: {stray:#x}." if stray else ""
        super().__init__(("field", "bits", "stored", "means"), rows, note)

    def stored(self, field: Field) -> int:
        return self.word >> field.low & (1 << field.bits) - 1

    def text(self, field: Field) -> str:
        meaning = self[field.name]
        return f"{meaning} {field.unit}".strip() if isinstance(meaning, int) else str(meaning)

    def __getitem__(self, name: str) -> Any:
        for field in self.fields:
            if field.name == name:
                return field.meaning(self.stored(field))
        raise KeyError(f"there is no field {name!r}. Choose from {[f.name for f in self.fields]}")

    def draw(self) -> Any:
        """The bits in a row, with each field's name and meaning."""
        from common.inspection import pictures

        return pictures.bit_fields(self)


def _bits(field: Field) -> str:
    return f"{field.low}–{field.low + field.bits - 1}" if field.bits > 1 else str(field.low)


def _times(factor: int) -> Callable[[int], int]:
    return lambda stored: stored * factor


def _one_of(meanings: Mapping[int, Any]) -> Callable[[int], Any]:
    return lambda stored: meanings.get(stored, "invalid")


_YES_OR_NO = _one_of({0: "no", 1: "yes"})
_TILE = (
    Field("start", 0, 14, _times(16), "bytes"),
    Field("leading offset", 16, 14, _times(16), "bytes"),
    Field("stride offset", 32, 14, _times(16), "bytes"),
)
_BASE_OFFSET = Field("base offset", 49, 3)
_TCGEN05 = (
    *_TILE,
    Field("version", 46, 3),
    _BASE_OFFSET,
    Field("leading is absolute", 52, 1, _YES_OR_NO),
    Field("swizzle", 61, 3, _one_of({0: 0, 1: "128 by 32", 2: 128, 4: 64, 6: 32}), "bytes"),
)
_WGMMA = (
    *_TILE,
    _BASE_OFFSET,
    Field("swizzle", 62, 2, _one_of({0: 0, 1: 128, 2: 64, 3: 32}), "bytes"),
)
_SPARSE = Field("sparse", 2, 1, _YES_OR_NO)
_SIGNS_AND_N = (
    Field("negate A", 13, 1, _YES_OR_NO),
    Field("negate B", 14, 1, _YES_OR_NO),
    Field("transpose A", 15, 1, _YES_OR_NO),
    Field("transpose B", 16, 1, _YES_OR_NO),
    Field("N", 17, 6, _times(8)),
)
_INSTRUCTIONS = {
    "mxf4nvf4": (
        _SPARSE,
        Field("B's first scale", 4, 2),
        Field("A's type", 7, 3, _one_of({1: "E2M1"})),
        Field("B's type", 10, 2, _one_of({1: "E2M1"})),
        *_SIGNS_AND_N,
        Field("scales' type", 23, 1, _one_of({0: "UE4M3", 1: "UE8M0"})),
        Field("M", 27, 2, _times(128)),
        Field("A's first scale", 29, 2),
        Field("K", 31, 1, _one_of({0: 64, 1: 96})),
    ),
    "f16": (
        _SPARSE,
        Field("D's type", 4, 2, _one_of({0: "FP16", 1: "FP32"})),
        Field("A's type", 7, 3, _one_of({0: "FP16", 1: "BF16"})),
        Field("B's type", 10, 3, _one_of({0: "FP16", 1: "BF16"})),
        *_SIGNS_AND_N,
        Field("M", 24, 5, _times(16)),
    ),
}
KINDS = ("tcgen05", "wgmma", *_INSTRUCTIONS)


def instruction(word: int, kind: str = "mxf4nvf4") -> Decoded:
    return Decoded(f"An instruction descriptor of kind::{kind}", word, 32, _INSTRUCTIONS[kind])


def tile(word: int, kind: str = "tcgen05") -> Decoded:
    fields = _TCGEN05 if kind == "tcgen05" else _WGMMA
    return Decoded(f"A shared-memory descriptor for {kind}", word, 64, fields)


def tensor_map(source: TensorMap) -> Table:
    """The driver's 128 bytes are opaque, so these are the arguments that it encodes."""
    rows = {
        "tensorDataType": f"{source.tensor.itemsize}-byte elements",
        "tensorRank": source.tensor.ndim,
        "globalDim": f"{list(source.extents)} elements",
        "globalStrides": f"{list(source.strides)} bytes",
        "boxDim": f"{list(source.box[::-1])} elements",
        "swizzle": f"{source.swizzle} bytes" if source.swizzle else "none",
    }
    note = "As `cuTensorMapEncodeTiled` takes them: the contiguous dimension comes first."
    return Table(("argument", "value"), rows.items(), note)


def decode(descriptor: int | TensorMap, kind: str | None = None) -> Table:
    """The named fields of a tensor map, or of a descriptor of either generation's tensor cores.

    `kind` is "tcgen05" or "wgmma" for a tile in shared memory, and "mxf4nvf4" or "f16" for an
    instruction. Without it, the bits that each kind fixes decide.
    """
    if isinstance(descriptor, TensorMap):
        return tensor_map(descriptor)
    try:
        word = operator.index(descriptor)
    except TypeError:
        raise TypeError(
            f"a descriptor is an int or a TensorMap, and not a {type(descriptor).__name__}"
        ) from None
    if kind is None and -(2**31) <= word < 2**32:
        # Bits 4–5 hold 1 for an FP32 accumulator, and 0 or 2 for the first scale.
        kind = "f16" if word >> 4 & 3 == 1 or word >> 7 & 7 == 0 else "mxf4nvf4"
    kind = kind or ("tcgen05" if word >> 46 & 7 == 1 else "wgmma")
    if kind not in KINDS:
        raise ValueError(f"kind is {kind!r}. Choose from {KINDS}")
    bits = 32 if kind in _INSTRUCTIONS else 64
    if not -(2 ** (bits - 1)) <= word < 2**bits:
        raise ValueError(f"{word:#x} does not fit the {bits} bits of a descriptor for {kind}")
    word %= 2**bits  # PTX prints immediates with a sign.
    return instruction(word, kind) if bits == 32 else tile(word, kind)
