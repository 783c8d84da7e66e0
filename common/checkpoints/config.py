"""What the config.json beside a checkpoint says about its layers."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from common.checkpoints.files import CheckpointError

_ONLINE = ("input", "output")
"""Where compressed-tensors applies a transform in each call. The others are in the weights."""


def read(checkpoint: Path) -> dict[str, Any]:
    file = (checkpoint if checkpoint.is_dir() else checkpoint.parent) / "config.json"
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except (ValueError, TypeError, RecursionError, OSError) as error:
        raise CheckpointError(f"{file} is damaged ({error!r}). Download it again") from None


def online_transform(config: dict[str, Any], layer: str) -> str | None:
    """The name of a rotation that may belong round this layer.

    Layers that share a rotation store it only once, so its tensor need not be among their parts.
    """
    transforms = (config.get("quantization_config") or {}).get("transform_config") or {}
    for name, scheme in (transforms.get("config_groups") or {}).items():
        for rule in scheme.get("apply", ()):
            if (
                rule.get("location") in _ONLINE
                and any(_is_class(each) or _names(each, layer) for each in _all(rule, "targets"))
                and not any(_names(each, layer) for each in _all(rule, "ignore"))
            ):
                return f"{name}_{rule['location']}"
    return None


def _all(rule: dict[str, Any], key: str) -> list[str]:
    patterns = rule.get(key) or []
    return [patterns] if isinstance(patterns, str) else patterns


def _is_class(pattern: str) -> bool:
    """A file does not give its layers' classes, so any but an embedding's may be this one's."""
    return pattern.isidentifier() and pattern[0].isupper() and "Embedding" not in pattern


def _names(pattern: str, layer: str) -> bool:
    return bool(re.match(pattern[3:], layer)) if pattern.startswith("re:") else pattern == layer
