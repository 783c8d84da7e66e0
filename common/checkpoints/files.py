"""The tensors in a safetensors file or a folder of shards. Nothing is ever unpickled."""

from __future__ import annotations

import functools
import json
import os
import re
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

_INDEX = ".safetensors.index.json"
_NUMBERED = re.compile(r"-\d+-of-(\d+)\.safetensors$")
_PICKLES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")
_NO_PICKLES = "Pickles can run code, so they are never opened. Save the model as safetensors"
_LONGEST_HEADER = 100_000_000  # The format's own limit.
_OPEN_FILES = 4


class CheckpointError(ValueError):
    """A checkpoint, or one layer of it, cannot be read as NVFP4."""


class _Reader:
    """It keeps a few files open, since opening one parses its whole header."""

    def __init__(self) -> None:
        self._opened = functools.lru_cache(_OPEN_FILES)(lambda path, version: _open(path))

    def open(self, path: Path) -> Any:
        try:
            status = path.stat()
        except OSError as error:
            raise CheckpointError(f"{path} is unreadable: {error.strerror}") from None
        # A file that has been written since is opened again: its old header would mislead.
        return self._opened(path, (status.st_ino, status.st_size, status.st_mtime_ns))

    def __reduce__(self) -> tuple[type[_Reader], tuple[()]]:
        return _Reader, ()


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
    expert: int | None = None
    """If this is one slice of the stored tensor, its index along the first axis."""
    transposed: bool = False
    element: int | None = None
    """If this is one number of that slice, its index."""
    _reader: _Reader = field(default_factory=_Reader, compare=False, repr=False)

    def of_expert(self, expert: int, transposed: bool) -> Stored:
        shape = self.shape[:0:-1] if transposed else self.shape[1:]
        return replace(self, shape=shape, expert=expert, transposed=transposed)

    def read(self) -> torch.Tensor:
        try:
            tensor: torch.Tensor = self._reader.open(self.file).get_tensor(self.key)
        except SafetensorError as error:
            raise CheckpointError(f"{self.key} cannot be read from {self.file}: {error}") from None
        if tensor.dtype == torch.float4_e2m1fn_x2:  # torch can do little with that type.
            tensor = tensor.view(torch.uint8)
        if self.expert is not None:
            tensor = tensor[self.expert].T if self.transposed else tensor[self.expert]
        if self.element is not None:
            tensor = tensor.flatten()[self.element]
        # Without a copy it would be a view of the file, and change with it.
        return tensor.clone(memory_format=torch.contiguous_format)


def find_tensors(path: Path) -> dict[str, Stored]:
    """Reads the headers only."""
    tensors: dict[str, Stored] = {}
    reader, (shards, promised) = _Reader(), _shards(path)
    for shard in shards:
        file = reader.open(shard)
        metadata = file.metadata() or {}
        for key in file.keys():  # noqa: SIM118, as it is no dict.
            if key in tensors:
                raise CheckpointError(
                    f"{key} is in both {tensors[key].file} and {shard}. Open one of the files"
                )
            view = file.get_slice(key)
            dtype, shape = view.get_dtype(), (*view.get_shape(),)
            tensors[key] = Stored(shard, key, dtype, shape, metadata, _reader=reader)
    if absent := sorted(promised - tensors.keys()):
        warnings.warn(
            f"the index of {path} lists {len(absent)} tensors that its shards do not hold, such as "
            f"{absent[0]}. They may be of different revisions",
            stacklevel=4,
        )
    return tensors


def _shards(path: Path) -> tuple[list[Path], set[str]]:
    """The files to read, and the tensors that an index says they hold."""
    if not path.exists():
        raise FileNotFoundError(
            f"there is no file or folder {path}. For a model on Hugging Face, pass the folder "
            "that huggingface_hub.snapshot_download returns"
        )
    if not path.is_dir():
        is_index = path.suffix == ".json" and ".safetensors.index." in path.name
        return _indexed_shards(path) if is_index else ([path], set())

    # macOS leaves a hidden ._ twin beside each file that it copies.
    indexes, shards = (sorted(path.glob(f"[!.]*{end}")) for end in (_INDEX, ".safetensors"))
    indexes = [index for index in indexes if not _is_stale(index)]
    if len(indexes) > 1:
        raise CheckpointError(f"{path} has {len(indexes)} indexes. Open one, such as {indexes[0]}")
    if indexes:
        indexed, promised = _indexed_shards(indexes[0])
        if others := [shard.name for shard in shards if shard not in indexed]:
            warnings.warn(
                f"{indexes[0]} does not list {', '.join(others)}. To read such a file, open it "
                "by itself",
                stacklevel=5,
            )
        return indexed, promised
    if not shards:
        pickles = [file.name for file in sorted(path.iterdir()) if file.suffix in _PICKLES]
        instead = f", only {pickles[0]}. {_NO_PICKLES}" if pickles else ""
        raise CheckpointError(f"{path} holds no .safetensors file{instead}")
    numbered = [m for shard in shards if (m := _NUMBERED.search(shard.name))]
    if numbered and len(numbered) < (total := int(numbered[0][1])):
        raise CheckpointError(f"{path} has {len(numbered)} of {total} shards. Download the rest")
    return shards, set()


def variant_of(folder: Path, variant: str) -> Path:
    """The index or the one file that `save_pretrained(folder, variant=variant)` wrote."""
    index = folder / f"model.safetensors.index.{variant}.json"
    if index.is_file() and not _is_stale(index):
        return index
    return folder / f"model.{variant}.safetensors"


def _is_stale(index: Path) -> bool:
    """When transformers saves one file over shards, it deletes them and leaves their index."""
    whole = index.with_name(index.stem.replace(".safetensors.index", "") + ".safetensors")
    if not whole.is_file():
        return False
    shards = [index.parent / name for name in _weight_map(index).values() if _NUMBERED.search(name)]
    return bool(shards) and not any(shard.is_file() for shard in {*shards})


def _weight_map(index: Path) -> dict[str, str]:
    try:
        names = json.loads(index.read_bytes())["weight_map"]
        return {key: os.fspath(name) for key, name in names.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"{index} is damaged ({error!r}). Download it again") from None


def _indexed_shards(index: Path) -> tuple[list[Path], set[str]]:
    names = _weight_map(index)
    files = {index.parent / name: (key, name) for key, name in reversed(names.items())}
    for shard, (key, name) in files.items():
        # By its name, and not by where it leads: Hugging Face links each shard to a blob outside.
        if (spelt := PureWindowsPath(name)).anchor or ".." in spelt.parts:
            raise CheckpointError(
                f"{index} puts {key} in {name}, which is outside its folder. An index may name "
                "only files in that folder or below it"
            )
        if not shard.is_file():
            raise CheckpointError(f"{key} should be in {shard}, which is missing. Download it")
    return sorted(files), set(names)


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
