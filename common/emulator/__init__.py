"""A CPU emulator of PTX. It knows instructions and memories, and nothing about GEMMs."""

from common.emulator.counters import Counters
from common.emulator.cuda import emulate_cuda
from common.emulator.cute import emulate_cute
from common.emulator.faults import KernelFault, KernelWarning, PtxError
from common.emulator.launch import emulate
from common.emulator.races.launches import Stream
from common.emulator.triton_kernels import emulate_triton

__all__ = [
    "Counters",
    "KernelFault",
    "KernelWarning",
    "PtxError",
    "Stream",
    "emulate",
    "emulate_cuda",
    "emulate_cute",
    "emulate_triton",
]
