"""`ladder.nn.Linear`: a `torch.nn.Linear` for inference, with its weights in NVFP4."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import torch

from common.checkpoints.checkpoint import Checkpoint
from common.nvfp4 import quantizer, validation
from common.nvfp4.elements import BLOCK
from common.nvfp4.tensor import NVFP4Tensor
from ladder.layer import checks, functional, packing
from ladder.layer.checks import Activations

_SCALES = ("tensor_scale", "input_scale")


class Linear(torch.nn.Module):
    """`ladder.linear` as a module. It holds the weights once, in the order that its kernel reads.

    The constructor gives zeros, for `load_state_dict` to fill. The `state_dict` has ModelOpt's
    names and layout whatever `activations` is, so `ladder.load_checkpoint` reads it too.
    """

    tensor_scale: torch.Tensor
    input_scale: torch.Tensor | None
    panels: torch.Tensor
    exponents: torch.Tensor
    codes: torch.Tensor
    scales: torch.Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype = torch.bfloat16,
        *,
        activations: Activations = None,
    ) -> None:
        super().__init__()
        validation.check_k(in_features)
        checks.check_activations(activations)
        self.in_features, self.out_features = in_features, out_features
        self._activations = activations
        zeros = torch.zeros(out_features, device=device, dtype=dtype)
        self.bias = torch.nn.Parameter(zeros, requires_grad=False) if bias else None
        self.register_buffer("input_scale", None, persistent=False)
        codes = zeros.new_zeros((out_features, in_features // 2), dtype=torch.uint8)
        scales = codes.new_zeros((out_features, in_features // BLOCK))
        self._hold(NVFP4Tensor(codes, scales.view(torch.float8_e4m3fn)))

    @classmethod
    def from_weight(
        cls,
        weight: NVFP4Tensor,
        bias: torch.Tensor | None = None,
        activations: Activations = None,
        input_scale: float | None = None,
    ) -> Self:
        """The layer gets copies. Only `activations="nvfp4"` uses `input_scale`."""
        n, k = weight.shape
        layer = cls(k, n, bias=False, device="meta", activations=activations)
        layer._hold(weight)
        layer._calibrate(input_scale)
        if bias is not None:
            if bias.shape != (n,):
                raise ValueError(f"bias must have shape [{n}], and not {list(bias.shape)}")
            copy = bias.detach().to(weight.device, copy=True)
            layer.bias = torch.nn.Parameter(copy, requires_grad=False)
        return layer

    @classmethod
    def from_linear(cls, linear: torch.nn.Linear, activations: Activations = None) -> Self:
        """Quantise a layer's weights, on the device that they are on."""
        if not isinstance(linear, torch.nn.Linear):
            raise TypeError(f"from_linear takes a torch.nn.Linear, not {type(linear).__name__}")
        return cls.from_weight(functional.quantize(linear.weight), linear.bias, activations)

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, name: str, activations: Activations = None
    ) -> Self:
        """A layer with its bias and its calibrated input scale, on the CPU."""
        weight, bias = checkpoint[name], checkpoint.bias(name)
        return cls.from_weight(weight, bias, activations, checkpoint.input_scale(name))

    @property
    def activations(self) -> Activations:
        return self._activations

    def quantized_weight(self) -> NVFP4Tensor:
        """A copy of the weights, in the standard order."""
        if self._activations == "nvfp4":
            return self._operand.clone()
        codes, scales = packing.unpack(self._packed())
        return NVFP4Tensor.of_parts(codes, scales, self.tensor_scale.clone())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self._activations == "nvfp4":
            scale = self._buffers["input_scale"]
            return functional.nvfp4_linear(x, self._operand, self.bias, scale)
        return functional.packed_linear(x, self._packed(), self.bias, self._activations == "fp8")

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, activations={self._activations!r}"
        )

    def _packed(self) -> packing.PackedWeight:
        held: dict[str, Any] = self._buffers  # As attributes, they are found only after a miss.
        return packing.PackedWeight(
            held["panels"], held["exponents"], held["tensor_scale"], self.in_features
        )

    def _buffers_for(self, weight: NVFP4Tensor) -> dict[str, torch.Tensor]:
        codes, scales, tensor_scale = weight.parts()
        if self._activations == "nvfp4":
            held = {"codes": codes.contiguous().clone(), "scales": scales.contiguous().clone()}
        else:
            panels = packing.pack_panels(codes, scales)
            held = {"panels": panels, "exponents": packing.row_exponents(scales)}
        return {**held, "tensor_scale": tensor_scale.clone()}

    def _hold(self, weight: NVFP4Tensor) -> None:
        with torch.inference_mode(False):
            for name, buffer in self._buffers_for(weight).items():
                self.register_buffer(name, buffer, persistent=False)
        self._link()

    def _link(self) -> None:
        """The steps' layouts of the scales are kept by a tensor that lies over the buffers."""
        if self._activations == "nvfp4":
            self._operand = NVFP4Tensor.of_parts(self.codes, self.scales, self.tensor_scale)

    def _calibrate(self, input_scale: float | torch.Tensor | None) -> None:
        if input_scale is None:
            self.input_scale = None
        else:
            if self.input_scale is None or self.input_scale.device != self.tensor_scale.device:
                with torch.inference_mode(False):
                    self.input_scale = torch.empty_like(self.tensor_scale)
            self.input_scale.fill_(quantizer.usable_tensor_scale(input_scale))

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """`.to(dtype)` converts the bias, and must leave the FP32 scales as they are."""
        scales = [self._buffers[name] for name in _SCALES]

        def convert(tensor: torch.Tensor) -> torch.Tensor:
            if any(tensor is scale for scale in scales):
                return fn(tensor.view(torch.int32)).view(torch.float32)
            return fn(tensor)

        with torch.inference_mode(False):  # The buffers must stay writable outside that mode.
            super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        self._link()
        return self

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return {name: value for name, value in state.items() if name != "_operand"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._link()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self._activations == "nvfp4":
            codes, scales = self.codes, self.scales.view(torch.float8_e4m3fn)
        else:
            codes, scales = packing.unpack(self._packed())
        parts = {"weight": codes, "weight_scale": scales, "weight_scale_2": self.tensor_scale}
        if self.input_scale is not None:
            parts["input_scale"] = self.input_scale
        destination.update({prefix + name: part for name, part in parts.items()})
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        names = [prefix + name for name in ("weight", "weight_scale", "weight_scale_2")]
        absent = [name for name in names if name not in state_dict]
        parts = [state_dict.pop(name) for name in names if name not in absent]
        input_scale = state_dict.pop(prefix + "input_scale", None)
        missing_keys += absent
        if not absent:
            try:
                assign = local_metadata.get("assign_to_params_buffers", False)
                self._load(NVFP4Tensor(*parts), input_scale, assign)
            except (TypeError, ValueError) as error:
                error_msgs.append(f"{names[0]}: {error}")
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _load(self, weight: NVFP4Tensor, input_scale: torch.Tensor | None, assign: bool) -> None:
        """In place unless told to `assign`, so that a captured graph sees the new weights."""
        if weight.shape != (shape := (self.out_features, self.in_features)):
            raise ValueError(f"its shape is {list(weight.shape)}, and the layer's is {list(shape)}")
        if input_scale is not None:
            quantizer.usable_tensor_scale(input_scale)  # Refuse it before anything has changed.
        if assign:
            self._hold(weight)
        elif self._activations == "nvfp4":
            self._operand.copy_(weight)
        else:
            for name, value in self._buffers_for(weight.to(self.tensor_scale.device)).items():
                self.get_buffer(name).copy_(value)
        self._calibrate(input_scale)
