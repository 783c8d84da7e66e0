"""Write checkpoints/comfyui and checkpoints/mlx, each with the values that its library reads.

Run it from this folder, with `pip install comfy-kitchen==0.2.44 "mlx[cpu]==0.32.5"`.
"""

import json
from pathlib import Path

import mlx.core as mx
import mlx.nn
import mlx.utils
import numpy as np
import torch
from comfy_kitchen.tensor import QuantizedTensor
from safetensors.torch import save_file

FOLDER = Path("checkpoints")
torch.manual_seed(0)
mx.random.seed(0)
for library in ("comfyui", "mlx"):
    (FOLDER / library).mkdir(exist_ok=True)

# comfy-kitchen makes the tensors, and ComfyUI adds the mark. "whole" needs no padding of its
# scales, so nothing but the mark tells it from ModelOpt's.
tensors, values = {}, {}
for name, shape in {"whole": (128, 64), "padded": (48, 96)}.items():
    weight = QuantizedTensor.from_float(torch.randn(shape), "TensorCoreNVFP4Layout")
    tensors |= weight.state_dict(f"{name}.weight")
    mark = json.dumps({"format": "nvfp4"}).encode()
    tensors[f"{name}.comfy_quant"] = torch.tensor(list(mark), dtype=torch.uint8)
    values[f"comfyui/{name}"] = weight.dequantize()
save_file(tensors, FOLDER / "comfyui" / "model.safetensors")

tensors = {}
for mode in ("nvfp4", "mxfp4", "mxfp8", "affine"):
    layer = mlx.nn.QuantizedLinear.from_linear(mlx.nn.Linear(64, 8), mode=mode)
    tensors |= dict(mlx.utils.tree_flatten({mode: layer.parameters()}))
read = mx.dequantize(tensors["nvfp4.weight"], tensors["nvfp4.scales"], mode="nvfp4")
values["mlx/nvfp4"] = torch.from_numpy(np.array(read.astype(mx.float32)))
mx.save_safetensors(str(FOLDER / "mlx" / "model.safetensors"), tensors, {"format": "mlx"})

save_file(values, FOLDER / "comfyui-and-mlx-values.safetensors")
