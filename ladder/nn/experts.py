"""`ladder.nn.Experts`: a mixture of experts for inference, with its weights in NVFP4."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeAlias, get_args

import torch

from common.nvfp4 import panels, validation
from common.nvfp4.elements import BLOCK, E4M3_NAN
from common.nvfp4.tensor import NVFP4Tensor
from common.nvfp4.validation import describe
from common.runtime import torch_private
from ladder.experts import block, operator, weights
from ladder.experts.routing import MOST_EXPERTS
from ladder.experts.weights import Activation, Call, Projection, Weights
from ladder.layer import checks, eager, functional
from ladder.nn import storage

GateUp: TypeAlias = NVFP4Tensor | tuple[NVFP4Tensor, NVFP4Tensor]
"""One matrix with the gate's rows first, or a gate and an `up` with a tensor scale each."""
MATRICES = ("gate_proj", "up_proj", "down_proj")
"""What ModelOpt calls an expert's three matrices."""
_PARTS = ("weight", "weight_scale", "weight_scale_2")
_PROJECTIONS = ("gate_up", "down")


class Experts(torch.nn.Module):
    """Each token's weighted sum, over its chosen experts, of `down(activation(gate(x)) * up(x))`.

    It holds the weights once, in the order that its kernels read, and those buffers are its
    `state_dict`. The constructor gives zeros, for `load_state_dict` to fill, which also takes
    ModelOpt's names and layout. With `portable`, a Hopper runs what every other GPU does.
    """

    gate_up_panels: torch.Tensor
    down_panels: torch.Tensor

    def __init__(
        self,
        num_experts: int,
        hidden_size: int,
        intermediate_size: int,
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype = torch.bfloat16,
        *,
        activation: Activation = "silu",
        portable: bool = False,
    ) -> None:
        super().__init__()
        if reason := why_not_sizes(num_experts, hidden_size, intermediate_size):
            raise ValueError(f"these experts cannot be built: {reason}")
        if activation not in get_args(Activation):
            raise ValueError(f'activation is {activation!r}. Pass "silu" or "gelu_tanh"')
        self.num_experts, self.activation, self.portable = num_experts, activation, portable
        self.hidden_size, self.intermediate_size = hidden_size, intermediate_size
        self._dtype = dtype
        self._layouts: dict[str, tuple[tuple[int, ...], torch.dtype]] = {}
        with torch.inference_mode(False):  # The buffers must stay writable outside that mode.
            for name, (n, k) in self._matrix_shapes().items():
                self._layouts[f"{name}_panels"] = (
                    (num_experts, *panels.panels_shape(n, k)),
                    torch.uint8,
                )
                self._layouts[f"{name}_scales"] = (num_experts, 2), torch.float32
                zeros = torch.zeros((num_experts, n), dtype=dtype, device=device) if bias else None
                self._set_bias(name, zeros)
            for name, (shape, kind) in self._layouts.items():
                self.register_buffer(name, torch.zeros(shape, dtype=kind, device=device))
            # Panels are padded, so their shapes do not say these.
            self.register_buffer(
                "sizes", torch.tensor([hidden_size, intermediate_size], device=device)
            )

    @classmethod
    def from_weights(
        cls,
        gate_up: Sequence[GateUp],
        down: Sequence[NVFP4Tensor],
        gate_up_bias: torch.Tensor | None = None,
        down_bias: torch.Tensor | None = None,
        *,
        activation: Activation = "silu",
        portable: bool = False,
    ) -> Self:
        """The block gets copies, on the device of the first `down`.

        Args:
            gate_up: for each expert, [2I, H] with the gate's rows first, or a pair of [I, H].
            down: for each expert, [H, I].
            gate_up_bias: [E, 2I], with the gate's first.
            down_bias: [E, H].
        """
        if not isinstance(gate_up, Sequence) or not isinstance(down, Sequence):
            raise TypeError("gate_up and down must be lists, with an NVFP4Tensor for each expert")
        if len(gate_up) != len(down) or not down:
            raise ValueError(
                f"gate_up has {len(gate_up)} experts and down has {len(down)}. Both need the same "
                "number, and at least one"
            )
        first = _matrices("down[0]", down[0], most=1)[0]
        sizes = len(down), *first.shape
        made = cls(*sizes, device=first.device, activation=activation, portable=portable)  # type: ignore[arg-type,misc]
        made.fill(zip(gate_up, down, strict=True), gate_up_bias, down_bias)
        return made

    def fill(
        self,
        experts: Iterable[tuple[GateUp, NVFP4Tensor]],
        gate_up_bias: torch.Tensor | None = None,
        down_bias: torch.Tensor | None = None,
    ) -> None:
        """Set the biases, and pack every expert in turn, so that only one need exist at a time."""
        device, shapes = self.down_panels.device, self._matrix_shapes()
        for name, bias in zip(_PROJECTIONS, (gate_up_bias, down_bias), strict=True):
            shape = [self.num_experts, shapes[name][0]]
            if bias is not None:
                if not isinstance(bias, torch.Tensor) or list(bias.shape) != shape:
                    found = list(bias.shape) if isinstance(bias, torch.Tensor) else describe(bias)
                    raise ValueError(f"{name}_bias must be a tensor of shape {shape}, not {found}")
                with torch.inference_mode(False):
                    rows = weights.interleave(bias.T).T if name == "gate_up" else bias
                    self._set_bias(name, rows.detach().to(device, copy=True).contiguous())

        for expert, both in zip(range(self.num_experts), experts, strict=True):
            for name, given in zip(_PROJECTIONS, both, strict=True):
                halves = _matrices(f"{name}[{expert}]", given, most=1 + (name == "gate_up"))
                n, k = shapes[name]
                if any(half.shape != (n // len(halves), k) for half in halves):
                    raise ValueError(
                        f"{name}[{expert}] is {' and '.join(str(list(h.shape)) for h in halves)}. "
                        f"With a hidden size of {self.hidden_size} and an intermediate size of "
                        f"{self.intermediate_size}, it must be {[n, k]} in all"
                    )
                packed = weights.pack(
                    *(half.to(device) for half in halves), gated=name == "gate_up"
                )
                for buffer, part in zip(self._projection(name), packed, strict=False):
                    buffer[expert] = part  # type: ignore[index]

    @property
    def dtype(self) -> torch.dtype:
        """The type of the inputs that it expects, which `.to(dtype)` changes."""
        return self._dtype

    def quantized_weights(self, expert: int) -> list[NVFP4Tensor]:
        """A copy of one expert's gate, `up` and `down`, in the standard order."""
        return [
            matrix
            for name, (n, k) in self._matrix_shapes().items()
            for matrix in weights.unpack(self._projection(name), expert, n, k, name == "gate_up")
        ]

    def packed_weights(self) -> Weights:
        """The buffers themselves, as `ladder.experts` takes them."""
        gate_up, down = self._projection("gate_up"), self._projection("down")
        return Weights(gate_up, down, self.intermediate_size, self.activation)

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        """For tokens of [..., H], with the indices and weights of their experts in [..., top k]."""
        x, held = hidden_states, self.packed_weights()
        widens = getattr(x, "dtype", None) is torch.float32 and self._dtype is torch.float32
        if torch_private.any_autocast() and functional.is_autocast(x):
            x, widens = functional.autocast(x, None)[0], False
        elif widens:
            x = x.bfloat16()  # It has FP32's range.
        self._check(x, top_k_index, top_k_weights)

        gate_up, down = (_in_type(each, x.dtype) for each in held[:2])
        if top_k_weights.dtype not in (x.dtype, torch.float32):
            top_k_weights = top_k_weights.float()
        parts = x, top_k_index, top_k_weights
        if x.ndim != 2:
            parts = tuple(part[None].flatten(0, -2) for part in parts)  # type: ignore[assignment]
        # Torch's dispatcher takes longer than a few tokens do, so plain inference goes round it.
        wanted = (x, top_k_weights, gate_up.bias, down.bias) if torch.is_grad_enabled() else ()
        if (
            torch_private.is_traced()
            or x.is_meta
            or any(w is not None and w.requires_grad for w in wanted)
        ):
            y: torch.Tensor = operator.experts(*parts, *gate_up, *down, *held[2:], self.portable)
        else:
            y = block.experts(Call(*parts), Weights(gate_up, down, *held[2:]), self.portable)
        y = y if x.ndim == 2 else y.view(x.shape)
        return y.float() if widens else y

    def extra_repr(self) -> str:
        return (
            f"num_experts={self.num_experts}, hidden_size={self.hidden_size}, "
            f"intermediate_size={self.intermediate_size}, activation={self.activation!r}"
        )

    def standard_state(self) -> dict[str, torch.Tensor]:
        """A copy on the CPU with ModelOpt's names and layout, such as "7.up_proj.weight_scale"."""
        state, (gate_up, down, _, _) = {}, self.packed_weights()
        for expert in range(self.num_experts):
            biases: list[Any] = [None, None, None if down.bias is None else down.bias[expert]]
            if gate_up.bias is not None:
                biases[:2] = weights.separate(gate_up.bias[expert]).chunk(2)
            for name, matrix, bias in zip(
                MATRICES, self.quantized_weights(expert), biases, strict=True
            ):
                for part, tensor in zip((*_PARTS, "bias"), (*matrix.memory(), bias), strict=True):
                    if tensor is not None:
                        state[f"{expert}.{name}.{part}"] = tensor.detach().to("cpu", copy=True)
        return state

    def _matrix_shapes(self) -> dict[str, tuple[int, int]]:
        hidden, intermediate = self.hidden_size, self.intermediate_size
        return {"gate_up": (2 * intermediate, hidden), "down": (hidden, intermediate)}

    def _projection(self, name: str) -> Projection:
        held: dict[str, Any] = self._buffers  # As attributes, they are found only after a miss.
        bias = self._parameters[f"{name}_bias"]
        return Projection(held[f"{name}_panels"], held[f"{name}_scales"], bias)

    def _set_bias(self, name: str, bias: torch.Tensor | None) -> None:
        parameter = None if bias is None else torch.nn.Parameter(bias, requires_grad=False)
        self.register_parameter(f"{name}_bias", parameter)

    def _check(self, x: Any, index: Any, factors: Any) -> None:
        if not isinstance(x, torch.Tensor) or x.dtype not in checks.DTYPES:
            raise TypeError(
                f"the tokens must be a torch.float16 or torch.bfloat16 tensor, not {describe(x)}. "
                "Convert them with .bfloat16()"
            )
        if not isinstance(index, torch.Tensor) or index.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"top_k_index must be an int32 or int64 tensor, not {describe(index)}")
        if not isinstance(factors, torch.Tensor) or not factors.is_floating_point():
            raise TypeError(f"top_k_weights must be a tensor of floats, not {describe(factors)}")
        if (
            x.shape[-1:] != (self.hidden_size,)
            or (index.ndim, index.shape[:-1]) != (x.ndim, x.shape[:-1])
            or factors.shape != index.shape
        ):
            raise ValueError(
                f"the tokens are {list(x.shape)}, top_k_index is {list(index.shape)} and "
                f"top_k_weights is {list(factors.shape)}. They must be [tokens, "
                f"{self.hidden_size}], [tokens, top k] and [tokens, top k]"
            )
        held: dict[str, Any] = self._buffers
        device = held["down_panels"].device
        if not x.device == index.device == factors.device == device:
            raise ValueError(
                f"the tokens are on {x.device}, top_k_index on {index.device}, top_k_weights on "
                f"{factors.device} and the experts on {device}. Move them together with .to()"
            )
        # Other libraries replace buffers behind our back, and a kernel takes only their addresses.
        wrong = [
            n
            for n, layout in self._layouts.items()
            if (held[n].shape, held[n].dtype) != layout or held[n].device != device
        ]
        for name, (n, _) in self._matrix_shapes().items():
            bias = self._parameters[f"{name}_bias"]
            if bias is not None and (bias.shape, bias.device) != ((self.num_experts, n), device):
                wrong.append(f"{name}_bias")
        if wrong:
            raise ValueError(
                f"{' and '.join(wrong)} of these experts must keep their shapes and types, and be "
                f"on {device}. Load them with load_state_dict, and convert the model with .to()"
            )

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """`.to(dtype)` converts the biases, and must leave the codes and scales as they are."""
        convert = storage.keeping_types(fn, self.buffers())
        with torch.inference_mode(False):
            self._dtype = fn(self.down_panels.new_empty(0, dtype=self._dtype)).dtype
            super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Torch loads the buffers as it does any, once they are in our form and checked."""
        try:
            self._convert_standard(state_dict, prefix)
            self._check_state(state_dict, prefix)
        except (TypeError, ValueError) as error:
            rest[-1].append(f"experts {prefix[:-1] or type(self).__name__}: {error}")
        else:
            super()._load_from_state_dict(state_dict, prefix, *rest)

    def _convert_standard(self, state: dict[str, Any], prefix: str) -> None:
        """Replace ModelOpt's tensors, if there are any, with buffers of our own form."""
        experts = range(self.num_experts)
        layers = [[f"{prefix}{expert}.{name}." for name in MATRICES] for expert in experts]
        keys = [layer + part for layer in itertools.chain(*layers) for part in _PARTS]
        if not any(key in state for key in keys):
            return
        if absent := [key for key in keys if key not in state]:
            raise ValueError(
                f"in ModelOpt's form all must come at once, and {absent[0]} is missing"
            )

        def stacked_bias(places: slice) -> torch.Tensor | None:
            names = [f"{layer}bias" for own in layers for layer in own[places]]
            found = [state.pop(name) for name in names if name in state]
            return torch.cat(found).view(len(layers), -1) if found else None

        def matrices(own: list[str]) -> tuple[GateUp, NVFP4Tensor]:
            gate, up, down = (NVFP4Tensor(*(state.pop(layer + p) for p in _PARTS)) for layer in own)
            for layer in own:
                state.pop(f"{layer}input_scale", None)  # The tokens keep their 16 bits.
            return (gate, up), down

        device = state[keys[0]].device if self.down_panels.is_meta else self.down_panels.device
        twin = Experts(self.num_experts, self.hidden_size, self.intermediate_size, device=device)
        twin.fill(map(matrices, layers), stacked_bias(slice(2)), stacked_bias(slice(2, 3)))
        state.update(twin.state_dict(prefix=prefix))

    def _check_state(self, state: dict[str, Any], prefix: str) -> None:
        sizes, own = state.get(f"{prefix}sizes"), [self.hidden_size, self.intermediate_size]
        if sizes is not None and not sizes.is_meta and sizes.tolist() != own:
            raise ValueError(f"the hidden and intermediate sizes are {sizes.tolist()}, not {own}")
        for name, (shape, dtype) in self._layouts.items():
            if (given := state.get(prefix + name)) is None:
                continue
            if (getattr(given, "dtype", None), getattr(given, "shape", None)) != (dtype, shape):
                raise TypeError(
                    f"{name} must be {dtype} of shape {list(shape)}, not {describe(given)}"
                )
            if not given.is_meta:
                if dtype is torch.uint8 and given[..., panels.CODE_BYTES :].max() >= E4M3_NAN:
                    raise ValueError(f"{name} has a block scale that is NaN or negative")
                if dtype is torch.float32:
                    for scale in (given.min(), given.max()):
                        validation.checked_tensor_scale(scale)
                state[prefix + name] = eager.dense(given)  # A mapped file need not align them.


def why_not_sizes(experts: int, hidden: int, intermediate: int) -> str | None:
    if not 1 <= experts <= MOST_EXPERTS:
        return f"there are {experts} experts, and the routing takes 1 to {MOST_EXPERTS}"
    if min(hidden, intermediate) < 1 or hidden % BLOCK or intermediate % BLOCK:
        return (
            f"the hidden and intermediate sizes, {hidden} and {intermediate}, must be positive "
            f"multiples of {BLOCK}"
        )
    return None


def _matrices(name: str, given: Any, most: int) -> list[NVFP4Tensor]:
    pair = isinstance(given, tuple | list) and len(given) == most
    for each in (found := list(given) if pair else [given]):
        if not isinstance(each, NVFP4Tensor):
            raise TypeError(
                f"{name} must be an NVFP4Tensor, not {describe(each)}. Call ladder.quantize on it"
            )
    return found


def _in_type(projection: Projection, dtype: torch.dtype) -> Projection:
    panels, scales, bias = projection
    return Projection(panels, scales, None if bias is None else bias.to(dtype))
