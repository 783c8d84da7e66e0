"""Modules with NVFP4 weights, and the ways to get them into a model."""

from ladder.nn.linear import Linear
from ladder.nn.swapping import replace_linears

__all__ = ["Linear", "replace_linears"]
