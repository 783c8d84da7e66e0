"""Which releases of cuBLAS are an unfair or an unsafe rival for an NVFP4 kernel.

The facts are from the cuBLAS sections of NVIDIA's CUDA release notes, up to CUDA 13.4 Update 1.
Versions here are those of cuBLAS itself, which are not those of the CUDA that it comes with.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from common.runtime.targets import SM100, SM103, SM120, SM121, Target

GOOD_RELEASE = "13.8.2.12"
_REMEDY = f"For a fair rival, run `pip install --no-deps nvidia-cublas=={GOOD_RELEASE}`"

Version = tuple[int, ...]


class Concern(NamedTuple):
    target: Target
    first: Version
    mended_in: Version
    text: str


_SOME_WRONG = "can give wrong NVFP4 results on this GPU (CUB-10573)"
_CONCERNS = (
    Concern(SM103, (), (13, 5, 1), "is dated: from 13.5.1, FP4 is about 5% faster on this GPU"),
    Concern(SM103, (), (13, 3), "can be wrong on this GPU unless 64 divides N (CUB-9577)"),
    Concern(SM103, (13, 5, 1), (13, 6, 2), _SOME_WRONG),
    Concern(SM103, (13, 7), (13, 8), _SOME_WRONG),
    Concern(SM100, (), (13, 3), "is dated: from 13.3, small NVFP4 products are faster on this GPU"),
    Concern(SM120, (), (13, 5), "is dated: the SM120 article's rivals were 13.5 and 13.6"),
    Concern(SM121, (), (13, 3), "is dated: from 13.3, large NVFP4 products are up to 3× faster"),
    Concern(SM121, (13, 3), (13, 5), "is dated: the SM120 article's rivals were 13.5 and 13.6"),
)


def concerns(version: str, target: str) -> list[str]:
    """Sentences about cuBLAS `version` on a GPU such as "sm_103a". There are none for Hopper."""
    numbers = tuple(map(int, re.findall(r"[0-9]{1,9}", version)))
    return [
        f"cuBLAS {version} {concern.text}"
        for concern in _CONCERNS
        if numbers and concern.target.name == target
        if concern.first <= numbers < concern.mended_in
    ]


def advice(version: str, target: str) -> list[str]:
    """The concerns, and then how to install a release that has none."""
    found = concerns(version, target)
    return [*found, _REMEDY] if found else []
