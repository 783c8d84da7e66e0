"""Why kernels cannot run on this machine's GPU, and what to install so that they can."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from common.runtime.targets import TARGETS, Target, target_for

_NEEDED_CUDA = (13, 0)
_DRIVER = "NVIDIA's driver, version 580 or later"
_TORCH = "pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/cu130"
STILL_WORKS = "Every step still runs in the emulator; only timing needs a GPU"

# From cuda.h.
_NO_DEVICE = 100
_CAPABILITY_ATTRIBUTES = (75, 76)


@dataclass(frozen=True)
class Machine:
    """What the system and the driver say, which holds even where torch sees nothing."""

    system: str
    torch_version: str
    torch_cuda: str | None
    """The CUDA that torch was built for, or None for a CPU-only build."""
    torch_sees_gpu: bool
    has_bindings: bool
    card_on_bus: bool = False
    driver_cuda: tuple[int, int] | None = None
    driver_error: int = 0
    gpu_name: str | None = None
    capability: tuple[int, int] | None = None
    visible_devices: str | None = None


@dataclass(frozen=True)
class Obstacle:
    cause: str
    remedy: str = ""
    """Empty if nothing that can be installed would help."""

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}" if self.remedy else self.cause


def gpu_obstacle(
    machine: Machine | None = None, among: tuple[Target, ...] = TARGETS
) -> Obstacle | None:
    """The first thing that keeps kernels for these targets off the GPU, or None if they can run."""
    machine = machine or inspect_machine()
    return _hardware_obstacle(machine, among) or _software_obstacle(machine)


def why_no_gpu() -> str:
    return str(gpu_obstacle() or "torch finds no GPU")


def _hardware_obstacle(machine: Machine, among: tuple[Target, ...]) -> Obstacle | None:
    if machine.system not in ("Linux", "Windows"):
        return Obstacle(f"{machine.system.replace('Darwin', 'macOS')} has no CUDA")
    if machine.capability:
        if target_for(machine.capability, among):
            return None
        gpus = ", ".join(target.gpus for target in TARGETS)
        return Obstacle(
            "no ladder is written for {} (compute capability {}.{}). They are for: {}".format(
                machine.gpu_name, *machine.capability, gpus
            )
        )
    if machine.driver_error not in (0, _NO_DEVICE):
        return Obstacle(
            f"the NVIDIA driver does not start (CUDA error {machine.driver_error})",
            f"See what `nvidia-smi` says. Reboot if it was just updated, or install {_DRIVER}",
        )
    if machine.driver_cuda and machine.visible_devices is not None:
        return Obstacle(
            f"CUDA_VISIBLE_DEVICES is {machine.visible_devices!r}, which shows no GPU", "Unset it"
        )
    if machine.card_on_bus:
        return Obstacle(
            "there is an NVIDIA GPU, but no driver that reaches it",
            f"Install {_DRIVER}, and reboot. In Docker, start the container with `--gpus all`",
        )
    return Obstacle("this machine has no NVIDIA GPU" + " that a driver shows" * (os.name == "nt"))


def _software_obstacle(machine: Machine) -> Obstacle | None:
    if machine.driver_cuda and machine.driver_cuda < _NEEDED_CUDA:
        return Obstacle(
            "this driver supports CUDA {}.{}, and the kernels need 13".format(*machine.driver_cuda),
            f"Install {_DRIVER}",
        )
    if not machine.torch_sees_gpu:
        why = "cannot use" if machine.torch_cuda else "is a build without CUDA, so it cannot use"
        return Obstacle(
            f"torch {machine.torch_version} {why} your {machine.gpu_name}", f"Run `{_TORCH}`"
        )
    if not machine.has_bindings:
        return Obstacle(
            "cuda-python, which launches the kernels, is not installed",
            "Run `pip install 'cuda-python>=13,<14'`",
        )
    return None


def torch_advice(machine: Machine) -> Obstacle | None:
    """For a GPU that works: a torch whose cuBLAS is no fair rival."""
    if machine.torch_cuda and int(machine.torch_cuda.partition(".")[0]) < _NEEDED_CUDA[0]:
        return Obstacle(
            f"torch is built for CUDA {machine.torch_cuda}, so the baseline is an older cuBLAS",
            f"Run `{_TORCH}`",
        )
    return None


@functools.cache
def inspect_machine() -> Machine:
    sees_gpu = bool(torch.version.cuda) and torch.cuda.is_available()
    return Machine(
        system=platform.system(),
        torch_version=str(torch.__version__),
        torch_cuda=torch.version.cuda,
        torch_sees_gpu=sees_gpu,
        has_bindings=_importable("cuda.bindings"),
        card_on_bus=_card_on_bus(),
        visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        **_ask_driver(torch.cuda.current_device() if sees_gpu else 0),
    )


def _importable(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False


def _card_on_bus(devices: Path = Path("/sys/bus/pci/devices")) -> bool:
    """Whether Linux lists a display or 3D controller of NVIDIA's. That needs no driver."""
    try:
        return any(
            (device / "vendor").read_text().strip() == "0x10de"
            and (device / "class").read_text().startswith("0x03")
            for device in devices.iterdir()
        )
    except OSError:
        return False


def _ask_driver(index: int) -> dict[str, Any]:
    """Through ctypes, because neither torch nor cuda-python can be relied on here."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return {}
    number, device = ctypes.c_int(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(number))
    found: dict[str, Any] = {"driver_cuda": (number.value // 1000, number.value % 1000 // 10)}
    if error := cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), index):
        return found | {"driver_error": error}
    name, capability = ctypes.create_string_buffer(256), []
    cuda.cuDeviceGetName(name, len(name), device)
    for attribute in _CAPABILITY_ATTRIBUTES:
        cuda.cuDeviceGetAttribute(ctypes.byref(number), attribute, device)
        capability.append(number.value)
    return found | {"gpu_name": name.value.decode(), "capability": tuple(capability)}
