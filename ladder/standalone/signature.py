"""A standalone kernel's parameters, and the checks on what a caller passes for them."""

from __future__ import annotations

import dataclasses
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from common.nvfp4.tensor import NVFP4Tensor
from common.nvfp4.validation import describe
from common.runtime.launch import Parameter
from common.runtime.tensor_map import TensorMap

PASSED_AS = {
    torch.Tensor: Parameter.POINTER,
    TensorMap: Parameter.TENSOR_MAP,
    int: Parameter.INT32,
    np.int64: Parameter.INT64,
    float: Parameter.INT32,  # By its bits.
}
OPTIONS = ("grid", "seed", "races", "strict", "waive", "trace", "budget", "dependent")
"""The keywords of a call that are no arguments of the kernel."""

_TYPES = "torch.Tensor, ladder.TensorMap, int, float or np.int64"


def parameters_of(function: Callable[..., None], takes_shared: bool) -> dict[str, type]:
    """The annotated type of each parameter that the host passes."""
    name, declared = function.__name__, [*inspect.signature(function).parameters.values()]
    annotations = inspect.get_annotations(function, eval_str=True)
    if takes_shared:
        if not declared or annotations.get(declared[0].name) in PASSED_AS:
            raise TypeError(
                f"{name} declares shared memory, which comes as its first parameter. "
                f"Write `def {name}(shared, ...)`"
            )
        del declared[0]
    for parameter in declared:
        about = f"{name}'s parameter `{parameter.name}`"
        if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
            raise TypeError(f"{about} must be a plain one, with no `*` or `/`")
        if parameter.name in OPTIONS:
            raise TypeError(f"{about} has the name of an option of the launch. Rename it")
        if parameter.name == "shared" and parameter.name not in annotations:
            raise TypeError(f"{about} needs a declaration: `@ladder.kernel(shared={{...}})`")
        if annotations.get(parameter.name) not in PASSED_AS:
            raise TypeError(f"{about} needs one of these annotations: {_TYPES}")
    return {parameter.name: annotations[parameter.name] for parameter in declared}


def bind(
    function: Callable[..., None],
    parameters: Mapping[str, type],
    args: tuple[Any, ...],
    keywords: Mapping[str, Any],
) -> dict[str, Any]:
    """Each argument by name, as a launch takes it."""
    name, signature = function.__name__, inspect.signature(function)
    signature = signature.replace(parameters=[signature.parameters[each] for each in parameters])
    try:
        bound = signature.bind(*args, **keywords)
    except TypeError as error:
        raise TypeError(f"{name}({', '.join(parameters)}): {error}") from None
    bound.apply_defaults()
    return {
        each: checked(f"{name}'s argument `{each}`", kind, bound.arguments[each])
        for each, kind in parameters.items()
    }


def checked(about: str, kind: type, value: Any) -> Any:
    if kind is float:
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{about} must be a float, not {describe(value)}")
        return int(np.float32(float(value)).view(np.int32))
    if kind in (int, np.int64):
        if not isinstance(value, numbers.Integral):
            raise TypeError(f"{about} must be an int, not {describe(value)}")
        bits = 32 if kind is int else 64
        if not -(2 ** (bits - 1)) <= int(value) < 2 ** (bits - 1):
            advice = ". Annotate it as np.int64" if kind is int else ""
            raise ValueError(f"{about} is {value}, which does not fit {bits} bits{advice}")
        return int(value)
    if not isinstance(value, kind):
        advice = ""
        if isinstance(value, NVFP4Tensor):
            advice = ". Pass its parts: .codes, .repacked_scales() and .tensor_scale"
        elif isinstance(value, torch.Tensor):
            advice = ". Wrap it: ladder.TensorMap(tensor, box=(rows, columns))"
        raise TypeError(f"{about} must be a {kind.__name__}, not {describe(value)}{advice}")
    if isinstance(value, torch.Tensor) and not value.is_contiguous():
        raise ValueError(
            f"{about} is not contiguous, and a kernel sees only its address. Call .contiguous()"
        )
    return value


def device_of(name: str, arguments: Mapping[str, Any]) -> torch.device:
    """Where the tensors all are. With none, that is the CPU."""
    devices: dict[torch.device, str] = {}
    for each, value in arguments.items():
        tensor = value.tensor if isinstance(value, TensorMap) else value
        if isinstance(tensor, torch.Tensor):
            devices.setdefault(tensor.device, each)
    places = " and ".join(f"`{each}` is on {device}" for device, each in devices.items())
    if len(devices) > 1 or any(device.type not in ("cpu", "cuda") for device in devices):
        raise ValueError(f"{name} needs its tensors all on the CPU or all on one GPU, but {places}")
    return next(iter(devices), torch.device("cpu"))


def on_cpu(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Copies, in which views of one tensor still share their memory."""
    storages: dict[int, torch.UntypedStorage] = {}

    def copy(value: Any) -> Any:
        if isinstance(value, TensorMap):
            return dataclasses.replace(value, tensor=copy(value.tensor))
        if not isinstance(value, torch.Tensor):
            return value
        storage = value.untyped_storage()
        if (key := storage.data_ptr()) not in storages:
            whole = value.new_empty(0, dtype=torch.uint8).set_(storage)
            storages[key] = whole.to("cpu", copy=True).untyped_storage()
        twin = torch.empty(0, dtype=value.dtype, device="cpu")
        return twin.set_(storages[key], value.storage_offset(), value.shape, value.stride())

    return {name: copy(value) for name, value in arguments.items()}
