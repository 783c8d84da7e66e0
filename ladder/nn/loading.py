"""`ladder.nn.from_pretrained`: a transformers model, with its NVFP4 layers in place."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Literal

from common.checkpoints.checkpoint import Checkpoint
from common.checkpoints.files import CheckpointError, variant_of
from ladder.layer import checks
from ladder.layer.checks import Activations


def from_pretrained(
    folder: str | os.PathLike[str],
    activations: Activations | Literal["saved"] = "saved",
    *,
    swizzled: bool | None = None,
    subfolder: str | None = None,
    variant: str | None = None,
    **options: Any,
) -> Any:
    """The model in a folder from ModelOpt or compressed-tensors, or from `save_pretrained`.

    Its quantised layers go from the file to `ladder.nn` modules, and are never held in 16 bits.
    Every tensor of the file is used, or else this raises.

    Args:
        activations: by default, those with which a model of ours was saved, and else None.
        swizzled: as for `ladder.load_checkpoint`.
        subfolder, variant: they choose the files, as in transformers.
        options: for transformers' own `from_pretrained`, such as `dtype` and `device_map`.
    """
    if activations != "saved":
        checks.check_activations(activations)
    for name in ("state_dict", "gguf_file", "quantization_config"):
        if options.pop(name, None) is not None:
            raise TypeError(f"from_pretrained takes no {name}: the folder gives the NVFP4 weights")
    path = Path(folder).expanduser() / (subfolder or "")
    checkpoint = Checkpoint(variant_of(path, variant) if variant else path, swizzled)
    if not checkpoint.packed_experts:
        checkpoint.check_has_layers()
    if not path.is_dir() or not (options.get("config") or (path / "config.json").is_file()):
        raise CheckpointError(
            f"{path} is no folder with a config.json, which says what the model is. For single "
            "layers, call ladder.load_checkpoint"
        )
    try:
        from ladder.nn import transformers_hooks
    except ImportError as error:
        raise ImportError(f"from_pretrained needs `pip install transformers`: {error}") from error
    return transformers_hooks.load(str(path), checkpoint, activations, options)
