"""What each kind of activation costs a real language model, as its perplexity on one passage."""

from __future__ import annotations

import importlib
import json
import os
from pathlib import Path
from typing import Any

import torch

from common.paths import DATA

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PASSAGE = DATA / "passage.txt"
SHIPPED = DATA / "measured" / "accuracy" / "perplexity.json"


def load_model() -> tuple[Any, torch.Tensor] | None:
    """The model in FP32 and the passage's tokens, or None without transformers or a network.

    The first call downloads 270 MB.
    """
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    try:
        if not (cached := isinstance(try_to_load_from_cache(MODEL, "model.safetensors"), str)):
            # With no network this fails at once, where a download would retry for half a minute.
            get_hf_file_metadata(hf_hub_url(MODEL, "model.safetensors"), timeout=10)
        transformers = importlib.import_module("transformers")
    except Exception:  # Its HTTP client's errors share no base class with its own.
        return None
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, local_files_only=cached)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, local_files_only=cached, use_kernels=False
    )
    text = PASSAGE.read_text(encoding="utf-8")
    return model.eval(), tokenizer(text, return_tensors="pt").input_ids


def passage_for(folder: str | os.PathLike[str]) -> torch.Tensor:
    """The passage's tokens, by the tokeniser in a model's folder."""
    if not any((folder := Path(folder).expanduser()).glob("tokenizer*")):
        raise FileNotFoundError(f"{folder} has no tokeniser. Add it with tokenizer.save_pretrained")
    load = importlib.import_module("transformers").AutoTokenizer.from_pretrained
    tokenizer = load(str(folder), local_files_only=True, trust_remote_code=False)
    tokens: torch.Tensor = tokenizer(PASSAGE.read_text("utf-8"), return_tensors="pt").input_ids
    return tokens


def of(model: Any, tokens: torch.Tensor) -> float:
    with torch.no_grad():
        return round(float(model(tokens, labels=tokens).loss.exp()), 2)


def shipped() -> dict[str, float]:
    """What the guide to your own weights found."""
    found: dict[str, float] = json.loads(SHIPPED.read_bytes())["perplexity"]
    return found
