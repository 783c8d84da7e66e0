"""Load and save a transformers model with NVFP4 layers, through that library's hook for quantisers.

The hook runs on an empty model. There we swap the layers, and add their buffers to the tensors
that transformers then places, ties and checks as it does any model's.
"""

from __future__ import annotations

import contextlib
import copy
import gc
import json
import re
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from common.checkpoints import config as checkpoint_config
from common.checkpoints import dialects
from common.checkpoints.checkpoint import Checkpoint
from common.checkpoints.files import CheckpointError
from ladder.nn import original_experts, originals, owners
from ladder.nn.linear import Linear, standard_state_dict
from ladder.nn.transformers_names import Names, survives_original_format

_METHOD = "nvfp4_ladder"
_OWN_NAMES = "own_names"
"""A note in a file's header that its tensors are as the model has them, and need no conversion."""


@register_quantization_config(_METHOD)
class Config(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(self, prepare: Callable[[Any], None] | None = None, convert: bool = True) -> None:
        self.quant_method, self.prepare, self.convert = _METHOD, prepare, convert

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": _METHOD}


@register_quantizer(_METHOD)
class Quantizer(HfQuantizer):  # type: ignore[misc]
    is_trainable, is_compileable = False, True

    def is_serializable(self, *options: Any, **more: Any) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        self.quantization_config.prepare(model)

    def update_weight_conversions(self, conversions: list[Any], *more: Any) -> list[Any]:
        return conversions if self.quantization_config.convert else []

    def get_state_dict_and_metadata(self, model: Any) -> tuple[Any, dict[str, str]]:
        """`save_pretrained` writes ModelOpt's names and layout, and notes each layer's kind."""
        layers = {name: each for name, each in model.named_modules() if isinstance(each, Linear)}
        kinds = {name: each.activations for name, each in layers.items() if each.activations}
        # transformers fetches offloaded tensors by their own names, which we can read too.
        offloaded = any(each.weight_scale_2.is_meta for each in layers.values())
        state = model.state_dict() if offloaded else standard_state_dict(model)
        if not survives_original_format(model, state):
            model._weight_conversions = []  # It is what transformers reverses before it writes.
        notes = {
            "activations": kinds,
            _OWN_NAMES: getattr(model, "_weight_conversions", None) == [],
        }
        return state, {dialects.OUR_MARK: json.dumps(notes)}


def adopt(swapped: torch.nn.Module, layers: Collection[torch.nn.Module]) -> None:
    """Prepare each model that holds one of these layers for `save_pretrained` and `tie_weights`."""
    # `swapped` may be a part of a model, and a module does not know its owner. The collector
    # lists no object that has been frozen, so the modules that we do know are named too.
    known = (*swapped.modules(), *gc.get_objects())
    for model in {each for each in known if transformers.PreTrainedModel in type(each).__mro__}:
        if "all_tied_weights_keys" in vars(model):  # Or else it is not yet built.
            modules = model.named_modules(remove_duplicate=False)
            if names := [name for name, each in modules if each in layers]:
                _untie(model, names)
                _save_through_us(model)


def _save_through_us(model: Any) -> None:
    if getattr(model, "hf_quantizer", None) is None:
        model.hf_quantizer = Quantizer(Config())


def load(folder: str, checkpoint: Checkpoint, activations: Any, options: dict[str, Any]) -> Any:
    others = [
        each
        for each in checkpoint.other_formats.items()
        if each[0] not in checkpoint.packed_experts
    ]
    if others:
        name, what = others[0]
        raise CheckpointError(
            f"{checkpoint.path} cannot be loaded whole: {name} is {what}. ladder.load_checkpoint "
            "reads its NVFP4 layers one by one"
        )
    state, shapes = {}, {}
    wants_report = options.pop("output_loading_info", False)
    convert = not checkpoint.saved_notes().get(_OWN_NAMES)
    config, options = _configure(folder, options)
    options.setdefault("offload_buffers", True)  # Our weights are buffers.
    options["ignore_mismatched_sizes"] = True  # We refuse them below, and name the tensor.

    def prepare(model: Any) -> None:
        rules = get_model_conversion_mapping(model, options.get("key_mapping")) if convert else []
        names = Names(model, model.state_dict(), rules)
        state.update(_swap(model, checkpoint, names, activations, _packing_device(options)))
        shapes.update({key: tensor.shape for key, tensor in model.state_dict().items()})

    model, report = _model_class(config, folder).from_pretrained(
        None,
        config=config,
        state_dict=state,
        quantization_config=Config(prepare, convert),
        output_loading_info=True,
        **options,
    )
    state.clear()
    # Some versions of transformers check no shapes once there is a quantiser.
    loaded = model.state_dict()
    misfits = {key for key in shapes if loaded[key].shape != shapes[key]}
    report["mismatched_keys"] = misfits | {key for key, *_ in report["mismatched_keys"]}
    for kind, problem in (
        ("missing_keys", "lacks {}, which a {} needs"),
        ("unexpected_keys", "has {}, for which a {} has no place"),
        ("mismatched_keys", "has {} in a shape that does not fit a {}"),
    ):
        if keys := sorted(report[kind]):
            which = keys[0] + (f" and {len(keys) - 1} more" if keys[1:] else "")
            raise CheckpointError(f"{folder} {problem.format(which, type(model).__name__)}")

    # It is now a model like one that replace_linears has swapped, which `.to(dtype)` may convert.
    model.hf_quantizer.remove_quantization_config(model)
    for inner in model.modules():
        if isinstance(inner, transformers.PreTrainedModel):
            _save_through_us(inner)
    model.config.name_or_path = model.name_or_path = folder
    if model.can_generate() and options.get("generation_config") is None:
        with contextlib.suppress(OSError):  # A folder need not have one.
            model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return (model, report) if wants_report else model


def _configure(folder: str, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The model's config, and the options that it does not use up."""
    options = {"trust_remote_code": False, **options}
    dtypes = [options.pop(name, None) for name in ("dtype", "torch_dtype")]
    if isinstance(given := options.pop("config", None), transformers.PreTrainedConfig):
        config = copy.deepcopy(given)
    else:
        read = transformers.AutoConfig.from_pretrained
        config, options = read(given or folder, return_unused_kwargs=True, **options)
        options.pop("name_or_path", None)
    if given and not config.architectures:  # Only saving fills them in.
        config.architectures = checkpoint_config.read(Path(folder)).get("architectures")
    for each in (config, config.get_text_config(decoder=True)):
        vars(each).pop("quantization_config", None)
    dtype = dtypes[0] or dtypes[1] or "auto"
    return config, options | {"dtype": config.dtype or torch.bfloat16 if dtype == "auto" else dtype}


def _model_class(config: Any, folder: str) -> Any:
    names = config.architectures or []
    if not names or not hasattr(transformers, names[0]):
        raise CheckpointError(
            f'the "architectures" in {folder}/config.json are {names}, and must name a class of '
            f"transformers {transformers.__version__}"
        )
    return getattr(transformers, names[0])


def _packing_device(options: dict[str, Any]) -> torch.device | None:
    """The one GPU that the whole model goes to, if there is one. It lays weights out far faster."""
    where = options.get("device_map")
    if isinstance(where, int | torch.device) or (isinstance(where, str) and where[:4] == "cuda"):
        return torch.device(where)
    return None


def _swap(
    model: Any, checkpoint: Checkpoint, names: Names, activations: Any, device: torch.device | None
) -> dict[str, torch.Tensor]:
    """Swap the empty model's layers, and return all of its tensors."""
    kinds, swapped = checkpoint.saved_notes().get("activations", {}), []
    needed = owners.reasons_to_leave(model)
    state, left, others = _swap_experts(model, checkpoint, names, needed, device)
    for stored in others:
        name = names.in_model(stored, "weight")
        module = _linear_at(model, name, stored, checkpoint)
        with torch.device("cpu"):  # The model is being built on the meta device.
            weight, bias = checkpoint[stored], checkpoint.bias(stored)
            empty, empty_bias = originals.weight_and_bias(module)
            if weight.shape != empty.shape or (bias is not None and empty_bias is None):
                raise CheckpointError(
                    f"layer {stored} of {checkpoint.path} is {list(weight.shape)}"
                    f"{'' if bias is None else ' with a bias'}, and config.json makes it {module}"
                )
            if reason := needed.get(module) or originals.why_not_plain(module):
                left[name], values = reason, weight.dequantize(empty.dtype)
                tensors = {"weight": values if isinstance(module, torch.nn.Linear) else values.T}
            else:
                kind = kinds.get(name) if activations == "saved" else activations
                weight, scale = weight.to(device or "cpu"), checkpoint.input_scale(stored)
                tensors = Linear.from_weight(weight, None, kind, scale).state_dict()
                layer = Linear.from_linear(module, kind)
                if scale is not None:
                    layer.input_scale = torch.empty_like(layer.weight_scale_2)
                model.set_submodule(name, layer)
                swapped.append(name)
        if bias is not None:
            tensors["bias"] = bias
        state.update({f"{name}.{part}": tensor for part, tensor in tensors.items()})
    if left:
        name, reason = next(iter(left.items()))
        warnings.warn(
            f"{len(left)} layers are dequantised, since the model needs their values. The first "
            f"is {name}: {reason}",
            stacklevel=2,
        )
    _untie(model, swapped)
    _keep_in_fp32(model, swapped)
    with torch.device("cpu"):
        return state | {key: stored.read() for key, stored in checkpoint.unquantized().items()}


def _swap_experts(
    model: Any,
    checkpoint: Checkpoint,
    names: Names,
    needed: dict[Any, str],
    device: torch.device | None,
) -> tuple[dict[str, torch.Tensor], dict[str, str], list[str]]:
    """The blocks' tensors, the reason for each block that stays, and the other NVFP4 layers."""
    blocks = original_experts.blocks_of(checkpoint)
    state, left, taken = {}, {}, set[str]()
    modules = dict(model.named_modules())
    for stored in (*blocks, *checkpoint.packed_experts):
        name = names.in_model(stored, "down_proj")
        if not original_experts.is_experts(module := modules.get(name)):
            continue
        layers, tensors = blocks.get(stored), {}
        with torch.device("cpu"):
            reason = original_experts.why_left(module) or needed.get(module)
            if layers and reason:
                left[name] = reason
                tensors = original_experts.dequantized_tensors(module, layers, checkpoint)
            elif layers:
                tensors = original_experts.packed_tensors(
                    module, layers, checkpoint, device or "cpu"
                )
        if not reason:
            model.set_submodule(name, original_experts.quantized(module))
        state.update({f"{name}.{part}": tensor for part, tensor in tensors.items()})
        taken.update(layer for each in (layers or {}).values() for layer in each.values())
    return state, left, [layer for layer in checkpoint if layer not in taken]


def _linear_at(model: Any, name: str, stored: str, checkpoint: Checkpoint) -> Any:
    module = None
    with contextlib.suppress(AttributeError):
        module = model.get_submodule(name)
    if not originals.is_linear(module):
        what = "no such module" if module is None else f"a {type(module).__name__} there"
        raise CheckpointError(
            f"{checkpoint.path} has the NVFP4 layer {stored}, and a {type(model).__name__} has "
            f"{what}. ladder.load_checkpoint reads such a layer by itself"
        )
    return module


def _keep_in_fp32(model: Any, swapped: Collection[str]) -> None:
    """Some models name modules, such as T5's `wo`, all of whose tensors transformers makes FP32."""
    patterns = [each.replace("*", ".*") for each in model._get_dtype_plan(model.config.dtype)]

    def is_kept(key: str) -> bool:
        return any(re.search(pattern, key) for pattern in patterns)

    for name in swapped:
        if is_kept(f"{name}.weight"):
            model.get_submodule(name).float()
    if patterns:
        floats = (key for key, tensor in model.state_dict().items() if tensor.is_floating_point())
        model._keep_in_fp32_modules = None
        model._keep_in_fp32_modules_strict = {key for key in floats if is_kept(key)}


def _untie(model: Any, swapped: Collection[str]) -> None:
    """A layer of ours has weights of its own, even if it shared the embedding's before."""
    for prefix, inner in model.named_modules():
        if isinstance(inner, transformers.PreTrainedModel):
            names = {name.removeprefix(f"{prefix}." if prefix else "") for name in swapped}
            tied = inner.all_tied_weights_keys
            kept = {
                target: source
                for target, source in tied.items()
                if not names & {key.rpartition(".")[0] for key in (target, source)}
            }
            if kept != tied:
                inner.all_tied_weights_keys = inner._tied_weights_keys = kept
