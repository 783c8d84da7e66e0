"""Write modelopt.npz: BF16 matrices, and the bytes that NVIDIA ModelOpt quantises them to.

Run it from this folder, with `pip install nvidia-modelopt==0.49.0`.
"""

import modelopt
import numpy as np
import torch
from modelopt.torch.quantization.qtensor import NVFP4QTensor

torch.manual_seed(0)
sparse = torch.randn(32, 128) * (torch.rand(32, 128) < 0.1)
sparse[:, 16:32] = 0
matrices = {
    "gaussian": torch.randn(64, 256),
    "wide_range": torch.randn(32, 128) * torch.logspace(-6, 2, 32)[:, None],
    "ties": torch.randint(-24, 25, (32, 128)) / 4 * 2.0 ** torch.randint(-3, 1, (32, 1)),
    "sparse": sparse,
}
arrays = {"version": modelopt.__version__}
for name, matrix in matrices.items():
    x = matrix.bfloat16()
    packed, scales, tensor_scale = NVFP4QTensor.quantize(x.clone(), 16)
    arrays[f"{name}/input"] = x.view(torch.int16).numpy()
    arrays[f"{name}/codes"] = packed._quantized_data.numpy()
    arrays[f"{name}/scales"] = scales.view(torch.uint8).numpy()
    arrays[f"{name}/tensor_scale"] = tensor_scale.numpy()
np.savez_compressed("modelopt.npz", **arrays)
