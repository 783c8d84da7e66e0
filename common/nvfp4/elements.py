"""NVFP4's two number formats: 4-bit E2M1 codes, and one E4M3 scale for each block of them."""

import torch

BLOCK = 16
"""How many values along K share one block scale."""

NVFP4_BYTES = 9 / 16
"""A value's half byte, and its share of a block scale."""
E2M1_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
E2M1_VALUES = (*E2M1_MAGNITUDES, *(-magnitude for magnitude in E2M1_MAGNITUDES))
E2M1_MAX = 6.0
E2M1_SIGN = 0x8

E4M3_MIN = 2.0**-9
E4M3_MAX = 448.0
E4M3_NAN = 0x7F
"""The first byte that is no scale: everything above it has the sign bit set."""


def pack(nibbles: torch.Tensor) -> torch.Tensor:
    """[rows, K] codes to [rows, K/2] bytes, the even index in the low nibble."""
    return nibbles[:, 0::2] | nibbles[:, 1::2] << 4


def unpack(codes: torch.Tensor) -> torch.Tensor:
    """[rows, K/2] bytes to [rows, K] codes."""
    return torch.stack([codes & 0xF, codes >> 4], dim=-1).flatten(1)


def decode_e2m1(nibbles: torch.Tensor) -> torch.Tensor:
    return torch.tensor(E2M1_VALUES, dtype=torch.float32, device=nibbles.device)[nibbles.int()]


def encode_e2m1(values: torch.Tensor) -> torch.Tensor:
    """The nearest codes, with ties to even, saturating at ±6."""
    magnitudes = values.abs()
    nibbles = (values < 0).to(torch.uint8) * E2M1_SIGN
    for code in range(1, len(E2M1_MAGNITUDES)):
        midpoint = (E2M1_MAGNITUDES[code - 1] + E2M1_MAGNITUDES[code]) / 2
        nibbles += magnitudes > midpoint if code % 2 else magnitudes >= midpoint
    return nibbles
