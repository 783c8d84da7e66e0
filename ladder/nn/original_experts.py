"""A model's own block of experts: whether `Experts` can take its place, and how it is filled."""

from __future__ import annotations

import copy
import functools
import inspect
import re
from collections.abc import Iterable
from typing import Any, TypeAlias, get_args

import torch

from common.checkpoints.checkpoint import Checkpoint
from common.checkpoints.files import CheckpointError
from common.nvfp4.tensor import NVFP4Tensor
from ladder.experts.reference import activate
from ladder.experts.weights import Activation
from ladder.layer import functional
from ladder.nn import originals
from ladder.nn.experts import MATRICES, Experts, why_not_sizes

_WEIGHTS = ("gate_up_proj", "down_proj")
_BIASES = ("gate_up_proj_bias", "down_proj_bias")
_ALIASES = dict(zip(("w1", "w3", "w2"), MATRICES, strict=True))
_MATRIX = "|".join(("gate_up_proj", *MATRICES, *_ALIASES))
_SEPARATE = re.compile(rf"(?P<block>.+)\.(?P<expert>\d+)\.(?P<matrix>{_MATRIX})")
_FUSED = re.compile(rf"(?P<block>.+)\.(?P<matrix>{_MATRIX})\.(?P<expert>\d+)")

Layers: TypeAlias = dict[str, dict[int, str]]
"""The names in a checkpoint of one block's layers, by their matrix and then by their expert."""


def is_experts(module: Any) -> bool:
    """Whether it keeps its experts as transformers 5 does, in parameters of three dimensions."""
    held = getattr(module, "_parameters", {})  # A scripted module's has no `get`.
    return "down_proj" in held and getattr(held["down_proj"], "ndim", 0) == 3


def why_left(module: Any) -> str | None:
    """Why `Experts` would not compute what this block does."""
    kind, held = type(module).__name__, module._parameters
    if held.get("gate_up_proj") is None:
        return f"a {kind} has no gate_up_proj, and ladder.nn.Experts has only gated experts"
    if reason := originals.why_not_own_forward(module):
        return reason
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if name not in (*_WEIGHTS, *_BIASES):
            return f"a {kind} also holds {name}"
        if (
            type(tensor) is not torch.nn.Parameter
            or not tensor.is_floating_point()
            or tensor.itemsize < 2
        ):
            return f"its {name} is a {type(tensor).__name__} of {tensor.dtype}"
    experts, hidden, intermediate = held["down_proj"].shape
    if held["gate_up_proj"].shape != (experts, 2 * intermediate, hidden) or not _activation(module):
        return f"a {kind} computes something other than a plain SwiGLU or gated tanh GELU"
    return why_not_sizes(experts, hidden, intermediate)


def quantized(module: Any) -> Experts:
    """With a tensor scale for each expert's gate, `up` and `down`. A meta block gives one too."""
    made = _empty(module, module.down_proj.device)
    if not module.down_proj.is_meta:
        quantize = functional.quantize
        both = zip(module.gate_up_proj.detach(), module.down_proj.detach(), strict=True)
        experts: Any = (
            (tuple(map(quantize, rows.chunk(2))), quantize(down)) for rows, down in both
        )
        made.fill(experts, *map(module._parameters.get, _BIASES))
    originals.hand_over(module, made)
    return made


def blocks_of(names: Iterable[str]) -> dict[str, Layers]:
    """Group those of a checkpoint's layers that are named as experts are, fused or separate."""
    blocks: dict[str, Layers] = {}
    for name in names:
        if found := _SEPARATE.fullmatch(name) or _FUSED.fullmatch(name):
            matrix = _ALIASES.get(found["matrix"], found["matrix"])
            blocks.setdefault(found["block"], {}).setdefault(matrix, {})[int(found["expert"])] = (
                name
            )
    return blocks


def packed_tensors(
    module: Any, layers: Layers, checkpoint: Checkpoint, device: torch.device | str
) -> dict[str, torch.Tensor]:
    """The `state_dict` of the `Experts` that stands for `module`, from the checkpoint."""
    stored = _Stored(module, layers, checkpoint)
    made, each = _empty(module, device, biases=False), range(len(module.down_proj))
    experts: Any = (
        (stored.matrices(_WEIGHTS[0], e), stored.matrices(_WEIGHTS[1], e)[0]) for e in each
    )
    try:
        made.fill(
            ((rows if len(rows) == 2 else rows[0], down) for rows, down in experts),
            *map(stored.bias, _WEIGHTS),
        )
    except CheckpointError:
        raise
    except ValueError as error:
        raise CheckpointError(f"{stored.where} do not fit config.json: {error}") from None
    return made.state_dict()


def dequantized_tensors(
    module: Any, layers: Layers, checkpoint: Checkpoint
) -> dict[str, torch.Tensor]:
    """The parameters of a block that stays as it is, from the checkpoint."""
    stored, tensors = _Stored(module, layers, checkpoint), {}
    for name, empty in module.named_parameters(recurse=False):
        if empty.ndim == 3:
            each = (stored.matrices(name, expert) for expert in range(len(empty)))
            rows = [torch.cat([m.dequantize(empty.dtype) for m in own]) for own in each]
            tensors[name] = torch.stack(rows)
    # Some blocks keep [inputs, outputs]. A checkpoint's layers always come the other way round.
    if getattr(module, "is_transposed", False) or any(
        values.shape != module.get_parameter(name).shape for name, values in tensors.items()
    ):
        tensors = {name: values.mT.contiguous() for name, values in tensors.items()}
    biases = {f"{name}_bias": stored.bias(name) for name in tensors}
    return tensors | {name: bias for name, bias in biases.items() if bias is not None}


class _Stored:
    """One block's layers in a checkpoint, which must hold every expert of every parameter."""

    def __init__(self, module: Any, layers: Layers, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._layers = checkpoint, layers
        example = next(iter(next(iter(layers.values())).values()))
        self.where = f"the experts of {checkpoint.path} that include {example}"
        own = [name for name, each in module.named_parameters(recurse=False) if each.ndim == 3]
        wanted, experts = {m for name in own for m in self._sources(name)}, len(module.down_proj)
        for matrix in sorted({*wanted, *layers}):
            found = layers.get(matrix, {})
            if odd := set(range(experts if matrix in wanted else 0)) ^ found.keys():
                raise CheckpointError(
                    f"{self.where} {'have an extra' if min(odd) in found else 'lack an'} NVFP4 "
                    f"{matrix} for expert {min(odd)}. config.json makes them {experts} experts"
                )

    def matrices(self, parameter: str, expert: int) -> list[NVFP4Tensor]:
        names = [self._layers[matrix][expert] for matrix in self._sources(parameter)]
        if parameter == "gate_up_proj" and len(names) == 1:
            return self._checkpoint.gate_and_up(names[0])
        return [self._checkpoint[name] for name in names]

    def bias(self, parameter: str) -> torch.Tensor | None:
        sources = [self._layers[matrix] for matrix in self._sources(parameter)]
        experts = range(len(sources[0]))
        each = [self._checkpoint.bias(source[expert]) for expert in experts for source in sources]
        if not (found := [bias for bias in each if bias is not None]):
            return None
        if len(found) < len(each):
            raise CheckpointError(f"only some of {self.where} have a bias for {parameter}")
        return torch.cat(found).view(len(experts), -1)

    def _sources(self, parameter: str) -> tuple[str, ...]:
        apart = parameter == "gate_up_proj" and parameter not in self._layers
        return MATRICES[:2] if apart else (parameter,)


def _empty(module: Any, device: torch.device | str, biases: bool = True) -> Experts:
    experts, hidden, intermediate = module.down_proj.shape
    activation = _activation(module)
    assert activation
    sizes, dtype = (experts, hidden, intermediate), module.down_proj.dtype
    made = Experts(*sizes, bias=biases, device=device, dtype=dtype, activation=activation)
    for name in _BIASES:
        if module._parameters.get(name) is None:
            made.register_parameter(name.replace("_proj", ""), None)
    return made


def _activation(module: Any) -> Activation | None:
    """Run its class's forward on small weights of our own, and see which formula it follows."""
    generator = torch.Generator().manual_seed(0)
    random = functools.partial(torch.randn, generator=generator, device="cpu", dtype=torch.float32)
    experts, hidden, intermediate = len(module.down_proj), 8, 6
    shapes = [(2 * intermediate, hidden), (hidden, intermediate), (2 * intermediate,), (hidden,)]
    own = {
        name: random((experts, *shape))
        for name, shape in zip((*_WEIGHTS, *_BIASES), shapes, strict=True)
        if module._parameters.get(name) is not None
    }
    # The largest tokens would meet any clamp.
    x = random((4, hidden)) * torch.tensor([[0.1], [0.5], [10.0], [1000.0]], device="cpu")
    index, factors = torch.tensor([[0, experts - 1]] * len(x), device="cpu"), random((len(x), 2))

    def project(name: str, rows: torch.Tensor) -> torch.Tensor:
        product = (own[name][index] @ rows[..., None])[..., 0]
        return product + own[f"{name}_bias"][index] if f"{name}_bias" in own else product

    twin, forward = copy.copy(module), inspect.unwrap(type(module).forward)
    vars(twin).update(_parameters={}, **own)
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.device("cpu"):
            found = forward(twin, x, index, factors)
            gate, up = project(_WEIGHTS[0], x[:, None]).chunk(2, dim=-1)
            for activation in get_args(Activation):
                each = project(_WEIGHTS[1], activate(gate, activation) * up) * factors[..., None]
                errors, sizes = (found - each.sum(1)).norm(dim=-1), each.norm(dim=(1, 2))
                if (
                    len(inspect.signature(forward).parameters) == 4
                    and (errors < 1e-5 * sizes).all()
                ):
                    return activation  # type: ignore[no-any-return]
    except Exception:  # It is someone else's code, and a plain block would not have raised.
        return None
    return None
