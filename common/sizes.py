"""Sizes. The roundings work on Python integers and on a kernel's run-time integers."""

Shape = tuple[int, int, int]
"""A product's M, N and K."""


def ceil_div(size: int, unit: int) -> int:
    return (size + unit - 1) // unit


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit
