"""Nsight Compute's metrics for each GEMM that a function launches."""

from __future__ import annotations

import csv
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping


def profile(launch_all: Callable[[], None], metrics: Mapping[str, str]) -> list[dict[str, float]]:
    """`metrics` gives our name for each of its own. It empties the L2 before each launch."""
    module, function = launch_all.__module__, launch_all.__name__
    command = ["ncu", "--clock-control=none", "--cache-control=all", "--kernel-name=gemm", "--csv"]
    command += ["--print-units=base", f"--metrics={','.join(metrics)}"]
    command += [sys.executable, "-c", f"from {module} import {function}; {function}()"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"Nsight Compute failed:\n{done.stdout}{done.stderr}")

    launches: dict[str, dict[str, float]] = defaultdict(dict)
    for row in csv.DictReader(line for line in done.stdout.splitlines() if line.startswith('"')):
        value = row["Metric Value"].replace(",", "")
        launches[row["ID"]][metrics[row["Metric Name"]]] = float(value)
    return list(launches.values())
