"""`ladder.nn.Linear`: a `torch.nn.Linear` for inference, with its weights in NVFP4."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, Self

import torch

from common.checkpoints.checkpoint import Checkpoint
from common.nvfp4 import quantizer, validation
from common.nvfp4.tensor import NVFP4Tensor, Swizzled
from common.runtime import torch_private
from ladder.layer import checks, eager, functional
from ladder.layer.checks import Activations
from ladder.layer.packing import PackedWeight
from ladder.nn import originals, stand_in, storage
from ladder.nn.experts import Experts
from ladder.nn.storage import TENSOR_SCALE

_INPUT = "input_scale"
_SCALES = (TENSOR_SCALE, _INPUT)
_PARTS = {name for form in storage.FORMS for name in form}


class Linear(torch.nn.Module):
    """`ladder.linear` as a module. It holds the weights once, in the order that its kernel reads.

    Those buffers are its `state_dict`. The constructor gives zeros, for `load_state_dict` to fill,
    which also takes ModelOpt's names and layout, and the buffers of any other `activations`.
    """

    _version = 2
    input_scale: torch.Tensor | None
    weight_scale_2: torch.Tensor
    _device: torch.device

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
        self._activations, self._dtype = activations, dtype
        self._shape, self._names = (out_features, in_features), self._form[:2]
        self._checked: tuple[int, ...] = ()
        """The identities of the buffers when they were last found fit, and on `_device`."""
        with torch.inference_mode(False):  # The buffers must stay writable outside that mode.
            zeros = torch.zeros(out_features, device=device, dtype=dtype)
            parameter = torch.nn.Parameter(zeros, requires_grad=False)
            self.register_parameter("bias", parameter if bias else None)
            for name, buffer in storage.zeros(
                self._form, out_features, in_features, device
            ).items():
                self.register_buffer(name, buffer)
            self.register_buffer(TENSOR_SCALE, torch.ones((), dtype=torch.float32, device=device))
            self.register_buffer("input_scale", None)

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
        codes, scales, tensor_scale = weight.parts()
        with torch.inference_mode(False):
            layer._buffers.update(storage.lay_out(layer._form, codes, scales))
            layer.weight_scale_2 = tensor_scale.clone()
            if input_scale is not None and (
                activations == "nvfp4" or quantizer.was_calibrated(input_scale)
            ):
                value = quantizer.usable_tensor_scale(input_scale)
                layer.input_scale = torch.full_like(tensor_scale, value)
            if bias is not None:
                if bias.shape != (n,):
                    raise ValueError(f"bias must have shape [{n}], and not {list(bias.shape)}")
                copy = bias.detach().to(weight.device, copy=True)
                layer.bias = torch.nn.Parameter(copy, requires_grad=False)
        return layer

    @classmethod
    def from_linear(cls, linear: torch.nn.Linear, activations: Activations = None) -> Self:
        """Quantise a layer's weights, on the device that they are on. Its hooks carry over.

        It may also be transformers' `Conv1D`. On the meta device, the result is empty too.
        """
        if not originals.is_linear(linear):
            raise TypeError(f"from_linear takes a torch.nn.Linear, not {type(linear).__name__}")
        if reason := originals.why_not_plain(linear):
            raise ValueError(f"this layer cannot be quantised as it is: {reason}")
        weight, bias = originals.weight_and_bias(linear)
        if weight.is_meta:
            n, k = weight.shape
            layer = cls(k, n, bias is not None, "meta", weight.dtype, activations=activations)
        else:
            layer = cls.from_weight(functional.quantize(weight), bias, activations)
            layer._dtype = weight.dtype
        originals.hand_over(linear, layer)
        return layer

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

    @property
    def dtype(self) -> torch.dtype:
        """The type of the inputs that it expects, which `.to(dtype)` changes."""
        bias = self._parameters["bias"]
        return self._dtype if bias is None else bias.dtype

    @property
    def weight(self) -> torch.Tensor:
        """A stand-in with the type, shape and device that an owner may ask for, and no values."""
        return stand_in.without_values(self._shape, self.dtype, self.weight_scale_2)

    def quantized_weight(self) -> NVFP4Tensor:
        """A copy of the weights, in the standard order."""
        parts = self._standard_parts()
        return NVFP4Tensor.of_parts(*parts.values())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Plain inference goes straight to the launch, since a small layer is bound by the host."""
        held: dict[str, Any] = self._buffers  # As attributes, they are found only after a miss.
        bias, kind, (first, second) = self._parameters["bias"], self._activations, self._names
        large, small, scale, given = held[first], held[second], held[TENSOR_SCALE], held[_INPUT]
        if (
            type(x) is not torch.Tensor
            or functional.needs_operator(x, bias)
            or torch_private.any_autocast()
            or x.dtype is torch.float32
            or self._checked != (id(large), id(small), id(scale), id(given))
        ):
            return self._convert_and_multiply(x, bias)
        checks.check_operands(x, self._shape, self._device, bias)
        if kind == "nvfp4":
            return eager.nvfp4_linear(x, Swizzled(large, small, scale), bias, given)
        weight = tuple.__new__(PackedWeight, (large, small, scale, self.in_features))
        return eager.packed_linear(x, weight, bias, kind == "fp8")

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, activations={self._activations!r}"
        )

    @property
    def _form(self) -> storage.Form:
        return storage.SWIZZLED if self._activations == "nvfp4" else storage.PANELS

    def _convert_and_multiply(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        if torch_private.any_autocast() and functional.is_autocast(x):
            return self._multiply(*functional.autocast(x, bias))
        if getattr(x, "dtype", None) is torch.float32 and self.dtype is torch.float32:
            y = self._multiply(x.bfloat16(), None).float()  # BF16 has FP32's range.
            return y if bias is None else y + bias
        return self._multiply(x, bias)

    def _multiply(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        held = self._checked_buffers()
        parts = [held[name] for name in (*self._names, TENSOR_SCALE)]
        if self._activations == "nvfp4":
            return functional.nvfp4_linear(x, parts, bias, held["input_scale"])
        weight = PackedWeight(parts[0], parts[1], parts[2], self.in_features)
        return functional.packed_linear(x, weight, bias, self._activations == "fp8")

    def _checked_buffers(self) -> dict[str, Any]:
        """Other libraries replace buffers behind our back, and a kernel takes only addresses."""
        held: dict[str, Any] = self._buffers
        names = (*self._names, *_SCALES)
        if not torch.compiler.is_compiling() and self._checked == tuple(id(held[n]) for n in names):
            return held
        shapes, device = storage.shapes(*self._shape), held[TENSOR_SCALE].device
        wanted = {name: (shapes[name], torch.uint8) for name in self._names}
        wanted |= {name: ((), torch.float32) for name in _SCALES if held[name] is not None}
        for name, (shape, dtype) in wanted.items():
            if (
                held[name].shape != shape
                or held[name].dtype != dtype
                or held[name].device != device
            ):
                self._refuse_buffers()
        if torch_private.is_traced():  # The operators align their operands.
            return held
        aligned = {name: eager.dense(held[name]) for name in self._names}
        if all(held[name] is tensor for name, tensor in aligned.items()):
            self._checked, self._device = tuple(id(held[name]) for name in names), device
        return held | aligned

    def _refuse_buffers(self) -> NoReturn:
        found = ", ".join(
            f"{name} is {validation.describe(buffer)} on {buffer.device}"
            for name, buffer in self.named_buffers()
        )
        raise ValueError(
            f"the buffers of this [{self.out_features}, {self.in_features}] layer must keep their "
            f"shapes and types, with FP32 scales, and be on one device: {found}. "
            "Load them with load_state_dict, and convert the model with .to()"
        )

    def _standard_parts(self) -> dict[str, torch.Tensor]:
        held: dict[str, Any] = self._buffers
        codes, scales = storage.row_major(held, *self._shape)
        assert codes is not None and scales is not None
        parts = storage.lay_out(storage.STANDARD, codes, scales)
        return {**parts, TENSOR_SCALE: self.weight_scale_2.clone()}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _PARTS and name not in self._form:  # `functional_call` would add it, unread.
            raise AttributeError(
                f"this layer keeps its weights in {' and '.join(self._names)}, so it would "
                f"never read {name}. load_state_dict converts that"
            )
        super().__setattr__(name, value)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """`.to(dtype)` converts the bias, and must leave the codes and scales as they are."""
        convert = storage.keeping_types(fn, self.buffers())
        with torch.inference_mode(False):
            self._dtype = fn(self.weight_scale_2.new_empty(0, dtype=self.dtype)).dtype
            self._checked = ()
            super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A whole layer that was pickled in format 1 had other names for its buffers."""
        if "_shape" in state:
            return super().__setstate__({**state, "_checked": ()})  # type: ignore[no-untyped-call,no-any-return]
        old, n, k = state["_buffers"], state["out_features"], state["in_features"]
        parts = old.get("codes"), old.get("scales")
        if "panels" in old:
            parts = storage.row_major({"weight_panels": old["panels"]}, n, k)
        weight = NVFP4Tensor.of_parts(*parts, old["tensor_scale"])
        new = self.from_weight(weight, None, state["_activations"], old["input_scale"])
        own = ("_buffers", "_non_persistent_buffers_set", "_shape", "_names", "_dtype")
        state = {**state, **{name: vars(new)[name] for name in own}}
        state["_parameters"] = {"bias": state.pop("bias", None), **state["_parameters"]}
        return self.__setstate__(state)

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
        """Put whichever parts are given, as one shard may hold only some, into this layer's form.

        Torch then loads them as it does any buffer: in place, unless it is told to `assign`.
        """
        given = {n: state_dict[prefix + n] for n in (*_PARTS, *_SCALES) if prefix + n in state_dict}
        form = next((form for form in storage.FORMS if given.keys() & {*form}), self._form)
        absent = [prefix + name for name in form if name not in given]
        try:
            loaded = self._as_own(given, form)
        except (TypeError, ValueError) as error:
            error_msgs.append(f"layer {prefix[:-1] or type(self).__name__}: {error}")
            missing_keys += absent
            return
        for name in (*form, *_SCALES):
            state_dict.pop(prefix + name, None)
        state_dict.update({prefix + name: tensor for name, tensor in loaded.items()})
        self._checked = ()

        missing: list[str] = []
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing, unexpected_keys, error_msgs
        )
        own = [prefix + name for name in self._form]
        missing_keys += absent + [key for key in missing if key not in own]

    def _as_own(
        self, given: dict[str, torch.Tensor], form: storage.Form
    ) -> dict[str, torch.Tensor]:
        """Check the given tensors, convert them, and make room for any input scale."""
        held: dict[str, Any] = self._buffers
        shape, input_scale = self._shape, given.pop("input_scale", None)
        storage.check(given, held, *shape)
        parts = {name: given[name] for name in form if name in given}
        with torch.inference_mode(False):
            if form is not self._form:
                parts = storage.converted(parts, held, self._form, *shape)
            else:  # A file that is mapped into memory need not align them as TMA does.
                parts = {
                    name: part if part.is_meta else eager.dense(part)
                    for name, part in parts.items()
                }
            if TENSOR_SCALE in given:
                parts[TENSOR_SCALE] = given[TENSOR_SCALE].float().reshape(())
            if input_scale is not None and quantizer.was_calibrated(input_scale):
                parts["input_scale"] = input_scale.float().reshape(())
                if self.input_scale is None:
                    self.input_scale = torch.empty_like(self.weight_scale_2)
            elif input_scale is not None:
                self.input_scale = None
        return parts


def standard_state_dict(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """`model.state_dict()` for other libraries: each layer has ModelOpt's names and layout.

    Those layers' weights are copies on the CPU. `load_state_dict` takes the result too.
    """
    state = model.state_dict()
    for name, layer in model.named_modules(remove_duplicate=False):
        prefix = f"{name}." if name else ""
        if isinstance(layer, Linear) and prefix + layer._form[0] in state:
            for part in layer._form:
                del state[prefix + part]
            for part, tensor in layer._standard_parts().items():
                state[prefix + part] = tensor if tensor.is_meta else tensor.cpu()
        elif isinstance(layer, Experts) and not layer.down_panels.is_meta:
            for part in layer.state_dict():
                del state[prefix + part]
            state.update({prefix + part: each for part, each in layer.standard_state().items()})
    return state
