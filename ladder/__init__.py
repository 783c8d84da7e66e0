"""NVFP4 matrix multiplications, one optimisation at a time.

>>> a, b = ladder.quantize(x), ladder.quantize(weights)
>>> c = ladder.load("step00")(a, b)  # a @ b.T: on the GPU for CUDA tensors, else emulated
"""

from ladder import _shadowing  # noqa: F401

# isort: split
from ladder import _tracebacks  # noqa: F401

# isort: split
from common.checkpoints.checkpoint import load_checkpoint
from common.checkpoints.convert import from_torchao
from common.checkpoints.files import CheckpointError
from common.emulator import (
    KernelFault,
    KernelWarning,
    PtxError,
    Stream,
    emulate,
    emulate_cuda,
    emulate_cute,
    emulate_triton,
)
from common.inspection.descriptors import decode
from common.nvfp4.cases import VerificationError
from common.nvfp4.reference import reference
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.targets import UnsupportedGPUError
from common.runtime.tensor_map import TensorMap
from common.version import VERSION as __version__
from ladder import nn
from ladder.arms import set_aside
from ladder.benchmark import bench
from ladder.catalog import load, steps
from ladder.dispatch import best_step, gemm
from ladder.inspection import inspect
from ladder.layer.functional import linear, quantize
from ladder.limits.comparison import compare
from ladder.standalone.as_step import as_step
from ladder.standalone.cuda import cuda_kernel
from ladder.standalone.kernel import kernel
from ladder.step import Step
from ladder.tuning.search import tune

__all__ = [
    "CheckpointError",
    "KernelFault",
    "KernelWarning",
    "NVFP4Tensor",
    "PtxError",
    "Step",
    "Stream",
    "TensorMap",
    "UnsupportedGPUError",
    "VerificationError",
    "__version__",
    "as_step",
    "bench",
    "best_step",
    "compare",
    "cuda_kernel",
    "decode",
    "emulate",
    "emulate_cuda",
    "emulate_cute",
    "emulate_triton",
    "from_torchao",
    "gemm",
    "inspect",
    "kernel",
    "linear",
    "load",
    "load_checkpoint",
    "nn",
    "quantize",
    "reference",
    "set_aside",
    "steps",
    "tune",
]
