"""Run notebooks, so that the build cache gets every variant of a step that they use."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

from common.runtime.cache import cache_folder

NOTEBOOKS_STAMP = "notebooks.txt"
"""In a build cache, it lists the notebooks that the cache was filled for."""


def find(folder: Path) -> list[Path]:
    paths = sorted(p for p in folder.rglob("*.ipynb") if ".ipynb_checkpoints" not in p.parts)
    if not paths:
        raise FileNotFoundError(
            f"there are no notebooks in {folder.resolve()}. Run this in a clone of the "
            "repository, or name their folder after --notebooks"
        )
    return paths


def execute(notebook: Any, folder: Path, **environment: str) -> Any:
    """Run `notebook` in a kernel of this Python, with `folder` as its current one."""
    from nbclient import NotebookClient

    options: dict[str, Any] = {"timeout": 600, "record_timing": False, "coalesce_streams": True}
    client = NotebookClient(notebook, resources={"metadata": {"path": folder}}, **options)
    # Only ipykernel's own: a "python3" that the user once registered may be another Python.
    manager = client.create_kernel_manager()
    manager.kernel_spec_manager.kernel_dirs = []
    with tempfile.TemporaryDirectory() as no_records:
        if os.name == "posix":  # No ports, for which kernels started together would race.
            manager.transport, manager.ip = "ipc", str(Path(no_records, "kernel"))
        settings = {"LADDER_CACHE": str(cache_folder().resolve()), "LADDER_RESULTS": no_records}
        return client.execute(env={**os.environ, **settings, **environment})


def fill_cache(path: Path) -> None:
    """Run it as a student would who has no GPU and no network. The file is not changed."""
    import nbformat
    from nbclient.exceptions import CellExecutionError

    notebook = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call]
    try:
        execute(notebook, path.parent, CUDA_VISIBLE_DEVICES="", HF_HUB_OFFLINE="1")
    except CellExecutionError as error:
        raise RuntimeError(f"{path} stops with {error.ename}: {error.evalue}") from None
