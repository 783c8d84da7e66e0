"""`ladder.nn.from_pretrained`: a transformers model, with its NVFP4 layers in place."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Literal

from common.checkpoints.checkpoint import Checkpoint
from common.checkpoints.files import CheckpointError
from ladder.layer import checks
from ladder.layer.checks import Activations


def from_pretrained(
    folder: str | os.PathLike[str],
    activations: Activations | Literal["saved"] = "saved",
    *,
    swizzled: bool | None = None,
    **options: Any,
) -> Any:
    """The model in a folder from ModelOpt or compressed-tensors, or from `save_pretrained`.

    Its quantised layers go from the file to `ladder.nn` modules, and are never held in 16 bits.
    Every tensor of the file is used, or else this raises.

    Args:
        activations: by default, those with which a model of ours was saved, and else None.
        swizzled: as for `ladder.load_checkpoint`.
        options: for transformers' own `from_pretrained`, such as `dtype` and `device_map`.
    """
    if activations != "saved":
        checks.check_activations(activations)
    checkpoint = Checkpoint(path := Path(folder).expanduser(), swizzled)
    if not (path / "config.json").is_file():
        raise CheckpointError(
            f"{path} is no folder with a config.json, which says what the model is. For single "
            "layers, call ladder.load_checkpoint"
        )
    try:
        from ladder.nn import transformers_hooks
    except ImportError as error:
        raise ImportError(f"from_pretrained needs `pip install transformers`: {error}") from error
    return transformers_hooks.load(checkpoint, activations, options)
