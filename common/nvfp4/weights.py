"""Real weights to quantise: one layer of distilgpt2, or the slice of it that is in data/."""

from __future__ import annotations

from typing import NamedTuple

import torch
from safetensors import safe_open

from common.paths import DATA

MODEL = "distilbert/distilgpt2"
LAYER = "transformer.h.0.mlp.c_fc.weight"
_FILE = "model.safetensors"
SAMPLE = DATA / "distilgpt2-sample.safetensors"


class Weights(NamedTuple):
    matrix: torch.Tensor
    """FP32 [outputs, inputs], so that K is the dimension that a product sums over."""
    origin: str


def sample_weights() -> Weights:
    matrix = _read(str(SAMPLE)).float()
    return Weights(matrix, f"the first {len(matrix)} outputs of {MODEL}'s {LAYER}, in FP16")


def real_weights() -> Weights:
    """Download the model (about 350 MB, once). With no network, say so and use the sample."""
    from huggingface_hub import (
        get_hf_file_metadata,
        hf_hub_download,
        hf_hub_url,
        try_to_load_from_cache,
    )

    try:
        if not (cached := isinstance(try_to_load_from_cache(MODEL, _FILE), str)):
            # With no network this fails at once, where a download would retry for half a minute.
            get_hf_file_metadata(hf_hub_url(MODEL, _FILE), timeout=10)
        path = hf_hub_download(MODEL, _FILE, local_files_only=cached)
        # GPT-2 stores its layers as [inputs, outputs].
        matrix = _read(path).T.contiguous()
    except Exception as error:  # Its HTTP client's errors share no base class with its own.
        matrix, origin = sample_weights()
        reason = f"{MODEL} could not be downloaded ({type(error).__name__})"
        return Weights(matrix, f"{reason}, so this is the sample in data/: {origin}")
    return Weights(matrix, f"{MODEL}'s {LAYER}")


def _read(path: str) -> torch.Tensor:
    with safe_open(path, "pt") as file:
        matrix: torch.Tensor = file.get_tensor(LAYER)
    return matrix
