"""The tensors in a safetensors file or a folder of shards. Nothing is ever unpickled."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

_INDEX = ".safetensors.index.json"
_PICKLES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")
_NO_PICKLES = "Pickles can run code, so they are never opened. Save the model as safetensors"
_LONGEST_HEADER = 100_000_000  # The format's own limit.


class CheckpointError(ValueError):
    """A checkpoint, or one layer of it, cannot be read as NVFP4."""


@dataclass(frozen=True)
class Stored:
    """A tensor that is still on disk, as its file's header describes it."""

    file: Path
    key: str
    dtype: str
    """In safetensors' words, such as U8 or F8_E4M3."""
    shape: tuple[int, ...]
    metadata: dict[str, str]
    """The whole file's."""

    def read(self) -> torch.Tensor:
        with _open(self.file) as file:
            tensor: torch.Tensor = file.get_tensor(self.key)
        return tensor.clone()  # Or it would be a view of the file, and change with it.


def find_tensors(path: Path) -> dict[str, Stored]:
    """Reads the headers only."""
    tensors: dict[str, Stored] = {}
    for shard in _shards(path):
        with _open(shard) as file:
            metadata = file.metadata() or {}
            for key in file.keys():  # noqa: SIM118, as it is no dict.
                if key in tensors:
                    raise CheckpointError(
                        f"{key} is in both {tensors[key].file} and {shard}. Open one of the files"
                    )
                view = file.get_slice(key)
                tensors[key] = Stored(shard, key, view.get_dtype(), (*view.get_shape(),), metadata)
    return tensors


def _shards(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(
            f"there is no file or folder {path}. For a model on Hugging Face, pass the folder "
            "that huggingface_hub.snapshot_download returns"
        )
    if not path.is_dir():
        return _indexed_shards(path) if path.name.endswith(_INDEX) else [path]

    # macOS leaves a hidden ._ twin beside each file that it copies.
    indexes, shards = (sorted(path.glob(f"[!.]*{end}")) for end in (_INDEX, ".safetensors"))
    if len(indexes) > 1:
        raise CheckpointError(f"{path} has {len(indexes)} indexes. Open one, such as {indexes[0]}")
    if indexes:
        return _indexed_shards(indexes[0])
    if not shards:
        pickles = [file.name for file in sorted(path.iterdir()) if file.suffix in _PICKLES]
        instead = f", only {pickles[0]}. {_NO_PICKLES}" if pickles else ""
        raise CheckpointError(f"{path} holds no .safetensors file{instead}")
    numbered = [m for shard in shards if (m := re.search(r"-\d+-of-(\d+)$", shard.stem))]
    if numbered and len(numbered) < (total := int(numbered[0][1])):
        raise CheckpointError(f"{path} has {len(numbered)} of {total} shards. Download the rest")
    return shards


def _indexed_shards(index: Path) -> list[Path]:
    try:
        names = json.loads(index.read_bytes())["weight_map"]
        shards = {key: index.parent / name for key, name in names.items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CheckpointError(f"{index} is damaged ({error!r}). Download it again") from None
    for key, shard in shards.items():
        if not shard.is_file():
            raise CheckpointError(f"{key} should be in {shard}, which is missing. Download it")
    return sorted(set(shards.values()))


def _open(path: Path) -> safe_open:
    try:
        return safe_open(path, "pt")
    except (SafetensorError, OSError) as error:
        raise CheckpointError(f"{path} {_damage(path) or f'is unreadable: {error}'}") from None


def _damage(path: Path) -> str | None:
    """What is wrong with a file that safetensors refuses, which it does not say itself."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(8)
        if start == b"version ":
            return "is a Git LFS pointer, and not the weights. Run `git lfs pull`"
        length = int.from_bytes(start, "little")
        if length > _LONGEST_HEADER:
            pickled = start.startswith((b"PK", b"\x80")) or path.suffix in _PICKLES
            return "is not a safetensors file" + (f". {_NO_PICKLES}" if pickled else "")
        if size < 8 + length:
            return "is truncated within its list of layers. Download it again"
        header = file.read(length)
    try:
        entries = {k: v for k, v in json.loads(header).items() if k != "__metadata__"}
        ends = sorted((8 + length + v["data_offsets"][1], k) for k, v in entries.items())
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    if lost := [key for end, key in ends if end > size]:
        others = f", and so are the {len(lost) - 1} after it" if lost[1:] else ""
        return (
            f"is truncated, at {size:,} of {ends[-1][0]:,} bytes: the tensor {lost[0]} is cut off"
            f"{others}. Download it again"
        )
    return None
