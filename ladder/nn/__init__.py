"""Modules with NVFP4 weights, and the ways to get them into a model."""

from ladder.nn.experts import Experts
from ladder.nn.linear import Linear, standard_state_dict
from ladder.nn.loading import from_pretrained
from ladder.nn.swapping import replace_linears

__all__ = ["Experts", "Linear", "from_pretrained", "replace_linears", "standard_state_dict"]
