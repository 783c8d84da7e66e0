"""What a model's own linear layer computes, and whether another module can take its place."""

from __future__ import annotations

import copy
import functools
import inspect
from typing import Any

import torch
from torch.nn.utils import parametrize
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from ladder.nn import bytecode

_REPARAMETRISATIONS = (BasePruningMethod, SpectralNorm, WeightNorm)
"""Torch's hooks that compute `weight` before each call. Between calls it may be stale."""
_PLAIN = (bool, int, float, str, type(None))
_PROBED: dict[tuple[Any, ...], bool] = {}


def is_linear(module: Any) -> bool:
    """Whether it is a `torch.nn.Linear` or transformers' `Conv1D`, whose weights are transposed."""
    return isinstance(module, torch.nn.Linear) or (
        isinstance(module, torch.nn.Module)
        and any(cls.__name__ == "Conv1D" for cls in type(module).__mro__)
        and getattr(getattr(module, "weight", None), "ndim", 0) == 2
    )


def weight_and_bias(layer: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The [outputs, inputs] weights and the bias that the layer's next call would use."""
    with torch.no_grad():
        for hook in _reparametrisations(layer):
            hook(layer, ())
        weight, bias = layer.weight.detach(), getattr(layer, "bias", None)
    return weight if isinstance(layer, torch.nn.Linear) else weight.T, bias


def why_not_plain(layer: Any) -> str | None:
    """Why the layer is more than `x @ weight.T + bias` between hooks that can be handed over."""
    computed = bool(_reparametrisations(layer)) or parametrize.is_parametrized(layer)
    if reason := why_not_own_forward(layer):
        return reason
    if not computed and "weight" not in layer._parameters:
        return "its weight is no parameter, so a hook may be computing it"
    if type(layer.weight) not in (torch.Tensor, torch.nn.Parameter):
        return f"its weight is a {type(layer.weight).__name__}"
    if not layer.weight.is_floating_point() or layer.weight.itemsize < 2:
        return f"its weight is {layer.weight.dtype}"
    if any(
        (layer, "weight") in bytecode.parameters_read(h, [layer], is_linear) for h in hooks(layer)
    ):
        return "one of its hooks uses its weight"
    if not computed and (layer._state_dict_hooks or layer._load_state_dict_pre_hooks):
        return "it has hooks on its state_dict"
    extra = [*layer._parameters, *layer._buffers, *layer._modules]
    for name in extra:
        if name not in ("weight", "bias") and not (
            computed and name.startswith(("weight_", "bias_", "parametrizations"))
        ):
            return f"it also holds {name}"
    if type(layer).forward is not torch.nn.Linear.forward and not _acts_as_linear(layer):
        return f"the forward of {type(layer).__name__} is not that of a plain linear layer"
    return None


def why_not_own_forward(layer: Any) -> str | None:
    if getattr(getattr(layer, "_hf_hook", None), "offload", False):
        return "accelerate has offloaded its weights, so swap the layers before it does"
    return None if _has_its_own_forward(layer) else "its forward was replaced on the instance"


def hooks(module: Any) -> list[Any]:
    """Its forward hooks, less those with which torch computes its weights."""
    found = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    return [hook for hook in found if not isinstance(hook, _REPARAMETRISATIONS)]


def hand_over(layer: Any, new: torch.nn.Module) -> None:
    """Give `new` the layer's mode, hooks and plain attributes."""
    new.train(layer.training)
    for name, value in vars(layer).items():
        if name.startswith("_forward"):
            setattr(new, name, copy.copy(value))
        elif not name.startswith("_") and not hasattr(new, name):
            setattr(new, name, value)
    for key, hook in layer._forward_pre_hooks.items():
        if isinstance(hook, _REPARAMETRISATIONS):
            del new._forward_pre_hooks[key]
    if hook := getattr(layer, "_hf_hook", None):  # It moves the inputs to the layer's GPU.
        from accelerate.hooks import add_hook_to_module

        add_hook_to_module(new, hook)


def pass_on_handles(layer: torch.nn.Module, new: torch.nn.Module) -> None:
    """Let the handles of the layer's hooks remove them from `new`, which has taken its place."""
    for name in ("_forward_pre_hooks", "_forward_hooks"):
        old, kept = getattr(layer, name), getattr(new, name)
        # A handle refers to the very dictionary, so the two modules exchange theirs.
        setattr(layer, name, copy.copy(old))
        old.clear()
        old.update(kept)
        setattr(new, name, old)


def _reparametrisations(layer: Any) -> list[Any]:
    return [h for h in layer._forward_pre_hooks.values() if isinstance(h, _REPARAMETRISATIONS)]


def _has_its_own_forward(layer: Any) -> bool:
    forward = layer._old_forward if hasattr(layer, "_hf_hook") else layer.forward
    bound = getattr(forward, "__func__", None), getattr(forward, "__self__", None)
    return bound[0] is type(layer).forward and bound[1] is layer


def _acts_as_linear(layer: Any) -> bool:
    """Run its class's forward on weights and inputs of our own, once for each kind of layer."""
    has_bias = getattr(layer, "bias", None) is not None
    settings = [(name, value) for name, value in vars(layer).items() if isinstance(value, _PLAIN)]
    key = (type(layer), layer.weight.shape, has_bias, *settings)
    if any(
        not name.startswith("_") and not isinstance(v, _PLAIN) for name, v in vars(layer).items()
    ):
        return _probe(layer, has_bias)
    if key not in _PROBED:
        _PROBED[key] = _probe(layer, has_bias)
    return _PROBED[key]


def _probe(layer: Any, has_bias: bool) -> bool:
    generator = torch.Generator().manual_seed(0)
    random = functools.partial(torch.randn, generator=generator, device="cpu", dtype=torch.float32)
    stored = random(layer.weight.shape)
    weight = stored if isinstance(layer, torch.nn.Linear) else stored.T
    bias = random(len(weight)) if has_bias else None
    x = random((2, 2, weight.shape[1])) * torch.tensor([[0.01], [1000.0]], device="cpu")
    try:
        twin = copy.copy(layer)
        vars(twin).update(_parameters={}, weight=stored, bias=bias)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            found, wanted = (
                type(layer).forward(twin, x),
                torch.nn.functional.linear(x, weight, bias),
            )
        close = (found - wanted).norm(dim=-1) <= 1e-4 * wanted.norm(dim=-1)
        takes_only_x = len(inspect.signature(type(layer).forward).parameters) == 2
        return takes_only_x and found.shape == wanted.shape and bool(close.all())
    except Exception:  # It is someone else's code, and a plain layer would not have raised.
        return False
