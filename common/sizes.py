"""Sizes. The roundings work on Python integers and on a kernel's run-time integers."""

import sys
from collections.abc import Sequence
from typing import Any

Shape = tuple[int, int, int]
"""A product's M, N and K."""


def ceil_div(size: int, unit: int) -> int:
    return (size + unit - 1) // unit


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def require(sizes: Any, name: str, allowed: Sequence[int], reason: str = "") -> None:
    """Refuse a geometry, by the name of its size, unless that size is one of the `allowed`."""
    value = getattr(sizes, name)
    if not isinstance(value, int) or value not in allowed:
        why = f": {reason}" if reason else ""
        raise ValueError(f"{name} is {value!r}, and must be {choices(allowed)}{why}")


def at_least(smallest: int) -> range:
    return range(smallest, sys.maxsize)


def choices(allowed: Sequence[int]) -> str:
    """In words, such as "32, 64 or 128"."""
    if isinstance(allowed, range) and len(allowed) > 4:
        if allowed.stop == sys.maxsize:
            return f"{allowed.start} or more"
        step = f"a multiple of {allowed.step} " if allowed.step > 1 else ""
        return f"{step}from {allowed[0]} to {allowed[-1]}"
    return " or ".join(filter(None, [", ".join(map(str, allowed[:-1])), str(allowed[-1])]))
