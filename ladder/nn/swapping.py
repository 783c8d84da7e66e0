"""Swap a model's layers for NVFP4 ones, in place."""

from __future__ import annotations

from collections.abc import Collection

import torch

from ladder.layer.checks import Activations
from ladder.nn.linear import Linear


def replace_linears(
    model: torch.nn.Module, activations: Activations = None, skip: Collection[str] = ("lm_head",)
) -> list[str]:
    """Quantise every `torch.nn.Linear` inside `model`, in place, and return their names.

    `skip` holds whole names or their last parts. Subclasses are left alone, since their owners
    may read their weights directly, as torch's own attention does.
    """
    found = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if type(module) is torch.nn.Linear and name
        if name not in skip and name.rpartition(".")[2] not in skip
    }
    made: dict[torch.nn.Linear, Linear] = {}
    for name, module in found.items():  # All of them first, so that an error changes nothing.
        try:
            if module not in made:
                made[module] = Linear.from_linear(module, activations)
        except ValueError as error:
            raise ValueError(f"layer {name}: {error}. Or add its name to `skip`") from None
    for name, module in found.items():
        model.set_submodule(name, made[module])
    return list(found)
