"""Swap a model's layers for NVFP4 ones, in place."""

from __future__ import annotations

import contextlib
import fnmatch
import sys
import warnings
from collections.abc import Iterable

import torch

from common.nvfp4.elements import BLOCK
from ladder.layer import checks
from ladder.layer.checks import Activations
from ladder.nn import original_experts, originals, owners
from ladder.nn.linear import Linear

_HEAD = "lm_head"
_LARGE = 0.02
"""The share of a model's bytes from which the weights that were left get a warning."""
_EMBEDDINGS = (torch.nn.Embedding, torch.nn.EmbeddingBag)


def replace_linears(
    model: torch.nn.Module, activations: Activations = None, skip: str | Iterable[str] = (_HEAD,)
) -> list[str]:
    """Quantise the linear layers and experts inside `model`, in place, and return their names.

    A layer that would no longer compute the same thing is left alone, and one warning lists all
    such. An error changes nothing.

    Args:
        skip: modules to spare, with all that is inside them. Each is a run of a name's dotted
            parts, such as "lm_head", "mlp.gate" or "vision_tower", and may have wildcards.
            "lm_head" also stands for a transformers model's output embeddings, by any name.
    """
    checks.check_activations(activations)
    modules = dict(model.named_modules(remove_duplicate=False))
    skipped = _skipped(modules, [skip] if isinstance(skip, str) else [*skip])
    found = {
        name: module
        for name, module in modules.items()
        if name and module not in skipped and owners.is_layer(module)
    }
    needed = owners.reasons_to_leave(model)
    left = {
        module: reason
        for module in found.values()
        if (reason := _why_left(module) or needed.get(module))
    }
    found = {name: module for name, module in found.items() if module not in left}

    made: dict[torch.nn.Module, torch.nn.Module] = {}
    for name, module in found.items():  # All of them first, so that an error changes nothing.
        try:
            if module not in made:
                made[module] = _quantized(module, activations)
        except ValueError as error:
            raise ValueError(f"layer {name}: {error}. Or add its name to `skip`") from None
    _warn_of_what_is_left(model, {*made}, skipped, left)
    for name, module in found.items():
        model.set_submodule(name, made[module])
    for module, new in made.items():
        originals.pass_on_handles(module, new)
    if made and _transformers_model():
        from ladder.nn import transformers_hooks

        transformers_hooks.adopt(model, {*made.values()})
    return list(found)


def _why_left(module: torch.nn.Module) -> str | None:
    if original_experts.is_experts(module):
        return original_experts.why_left(module)
    if reason := originals.why_not_plain(module):
        return reason
    k = originals.weight_and_bias(module)[0].shape[1]
    if k % BLOCK and type(module) is not torch.nn.Linear:  # For a plain one, this is an error.
        return f"its K, {k}, is no multiple of {BLOCK}"
    return None


def _quantized(module: torch.nn.Module, activations: Activations) -> torch.nn.Module:
    if original_experts.is_experts(module):
        return original_experts.quantized(module)
    return Linear.from_linear(module, activations)  # type: ignore[arg-type]


def _skipped(modules: dict[str, torch.nn.Module], skip: list[str]) -> set[torch.nn.Module]:
    skipped: set[torch.nn.Module] = set()
    for pattern in skip:
        if not isinstance(pattern, str):
            raise TypeError(f"skip holds the names of modules, and not a {type(pattern).__name__}")
        run = f"*.{pattern.removesuffix('.weight').strip('.')}.*"
        matches = {each for name, each in modules.items() if fnmatch.fnmatchcase(f".{name}.", run)}
        if pattern == _HEAD:
            matches |= _output_heads(modules.values())
        elif not matches:
            warnings.warn(f"skip names {pattern!r}, and the model has no such module", stacklevel=3)
        skipped |= matches
    return skipped


def _output_heads(modules: Iterable[torch.nn.Module]) -> set[torch.nn.Module]:
    heads, base = set[torch.nn.Module](), _transformers_model()
    for model in modules:
        if base and isinstance(model, base):
            with contextlib.suppress(AttributeError, NotImplementedError):  # It has none.
                heads.update(model.get_output_embeddings().modules())  # type: ignore[operator]
    return heads


def _warn_of_what_is_left(
    model: torch.nn.Module,
    swapped: set[torch.nn.Module],
    skipped: set[torch.nn.Module],
    reasons: dict[torch.nn.Module, str],
) -> None:
    """Embeddings, vectors and what was skipped are expected to stay. Other weights are not."""
    kinds: dict[str, list[tuple[str, int]]] = {}
    gone = {inner for module in swapped for inner in module.modules()}
    for name, module in model.named_modules():
        size = sum(_bytes(p) for p in module.parameters(recurse=False) if _is_matrix(p))
        expected = module in gone or module in skipped or isinstance(module, _EMBEDDINGS)
        if module in reasons or (size and not expected):
            why = reasons.get(module, f"it is a {type(module).__name__}")
            if not name and originals.is_linear(module):
                why = "it is the model itself, for which there is Linear.from_linear"
            kinds.setdefault(why, []).append((name or "the model", size))

    total = max(1, sum(map(_bytes, model.parameters())) + sum(map(_bytes, model.buffers())))
    sizes = {why: sum(size for _, size in each) for why, each in kinds.items()}
    share = min(1, sum(sizes.values()) / total)
    if not reasons and share < _LARGE and (swapped or not kinds):
        return
    lines = []
    for why in sorted(kinds, key=sizes.__getitem__, reverse=True):
        (first, _), *others = kinds[why]
        more = f" and {len(others)} more" if others else ""
        lines.append(f"\n  {first}{more} ({sizes[why] / total:.0%}): {why}")
    warnings.warn(
        f"replace_linears swapped {len(swapped) or 'no'} layers, and left weights that are "
        f"{share:.0%} of the model's bytes as they were. Name them in `skip` to say that this is "
        f"right.{''.join(lines)}",
        stacklevel=3,
    )


def _is_matrix(tensor: torch.Tensor) -> bool:
    return not torch.nn.parameter.is_lazy(tensor) and tensor.ndim > 1


def _bytes(tensor: torch.Tensor) -> int:
    return 0 if torch.nn.parameter.is_lazy(tensor) else tensor.numel() * tensor.itemsize


def _transformers_model() -> type | None:
    """Its base class, without importing that library, which takes seconds and may be absent."""
    return getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
