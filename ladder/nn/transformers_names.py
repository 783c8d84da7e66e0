"""The names of a transformers model's layers in its files, which need not be those in memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightRenaming,
    rename_source_key,
    revert_weight_conversion,
)

from ladder.nn.experts import Experts
from ladder.nn.linear import Linear


class Names:
    """Finds a file's layers in a model that has tensors of these keys."""

    def __init__(self, model: Any, keys: Iterable[str], rules: Iterable[Any]) -> None:
        self._prefix, self._own = model.base_model_prefix, dict.fromkeys(keys, True)
        self._renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]

    def in_model(self, stored: str, part: str) -> str:
        """The name of the module that is stored under that one, and has the tensor `part`."""
        keys = [
            rename_source_key(f"{stored}.{part}", renamings, [], self._prefix, self._own)[0]
            for renamings in (self._renamings, [])
        ]
        found: str = next((key for key in keys if key in self._own), keys[0])
        return found.removesuffix(f".{part}")


def survives_original_format(model: Any, state: Mapping[str, torch.Tensor]) -> bool:
    """Whether our layers would be found again, whole, after transformers had converted `state`.

    A model's original format may fuse, split, transpose or permute weights. None of that is right
    for codes and scales, so it may do no more to a layer than give all its tensors one new stem.
    """
    layers = {
        name: "weight" if isinstance(each, Linear) else "down_proj"
        for name, each in model.named_modules(remove_duplicate=False)
        if isinstance(each, Linear | Experts)
    }
    places = {
        key: (key[:dot], key[dot:])
        for key in state
        for dot, letter in enumerate(key)
        if letter == "." and key[:dot] in layers
    }
    trial = {key: torch.empty_like(state[key], device="meta") for key in places}
    try:
        written = {id(each): key for key, each in revert_weight_conversion(model, trial).items()}
    except Exception:  # A renaming would not have raised.
        return False
    stems: dict[str, str] = {}
    for key, (name, ending) in places.items():
        new = written.get(id(trial[key]), "")
        if stems.setdefault(name, new.removesuffix(ending)) + ending != new:
            return False
    keys = [*state, *map(".".join, layers.items())]
    names = Names(model, keys, get_model_conversion_mapping(model))
    return all(names.in_model(stem, layers[name]) == name for name, stem in stems.items())
