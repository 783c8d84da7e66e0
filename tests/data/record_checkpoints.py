"""Write checkpoints/: one tiny Llama as three libraries save it, and the values that they read.

Run it from this folder, with `pip install nvidia-modelopt==0.49.0 compressed-tensors==0.21.0
torchao==0.18.0 transformers accelerate`.
"""

import shutil
from pathlib import Path

import modelopt.torch.quantization as mtq
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.export.unified_export_hf import _postprocess_safetensors
from modelopt.torch.quantization.model_calib import apply_pre_quant_scale_and_smooth
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from safetensors.torch import save_file
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict
from transformers import LlamaConfig, LlamaForCausalLM

FOLDER = Path("checkpoints")
THREES, RANDOM = "model.layers.0.self_attn.o_proj", "model.layers.0.mlp.down_proj"
values = {}


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 128, "vocab_size": 8}
    config = LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    config.architectures = ["LlamaForCausalLM"]
    model = LlamaForCausalLM(config).bfloat16().eval()
    model.get_submodule(THREES).weight.data.fill_(3.0)
    return model


def modelopt(name, recipe, smooth=False, **options):
    model = mtq.quantize(llama(), recipe, lambda model: model(torch.arange(8)[None]))
    if smooth:  # AWQ's search needs a GPU. This is what it does with the scales that it finds.
        layer = model.get_submodule(RANDOM)
        layer.input_quantizer._amax_for_smoothing = torch.ones(128)
        apply_pre_quant_scale_and_smooth(layer, torch.linspace(0.5, 2, 128))
    export_hf_checkpoint(model, export_dir=FOLDER / name, **options)
    return model.get_submodule(RANDOM)


def compressed_tensors(name, scheme, target="Linear"):
    model = llama()
    config = QuantizationConfig(config_groups={scheme: [target]}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for layer in model.modules():  # Calibrate, as llm-compressor's min-max observer would.
        if hasattr(layer, "quantization_scheme"):
            recipe, weight = layer.quantization_scheme.weights, layer.weight.data
            if hasattr(layer, "weight_global_scale"):
                layer.weight_global_scale.data = generate_gparam(*weight.aminmax())
            ranges = weight.unflatten(1, (-1, recipe.group_size)).aminmax(dim=-1)
            overall = getattr(layer, "weight_global_scale", None)
            layer.weight_scale.data = calculate_qparams(*ranges, recipe, overall)[0]
    ModelCompressor.from_pretrained_model(model).compress_model(model)
    model.save_pretrained(FOLDER / name)
    return model.get_submodule(RANDOM)


def torchao(name, weights):
    tensors, metadata = flatten_tensor_state_dict({f"{n}.weight": w for n, w in weights.items()})
    (FOLDER / name).mkdir()
    save_file(tensors, FOLDER / name / "model.safetensors", metadata)


shutil.rmtree(FOLDER, ignore_errors=True)

layer = modelopt("modelopt", mtq.NVFP4_DEFAULT_CFG, max_shard_size="3KB")
scales = {"scale": layer.weight_scale, "double_scale": layer.weight_scale_2}
packed = NVFP4QTensor(torch.Size((32, 128)), torch.float32, layer.weight.data)
values[f"modelopt/{RANDOM}"] = packed.dequantize(**scales, block_sizes={-1: 16})
modelopt("modelopt-awq", mtq.NVFP4_DEFAULT_CFG, smooth=True)
modelopt("modelopt-mxfp4", mtq.MXFP4_DEFAULT_CFG)
modelopt("modelopt-fp8", mtq.FP8_DEFAULT_CFG)

# What the export of a diffusion model does last, when it is asked to swizzle.
modelopt("modelopt-swizzled", mtq.NVFP4_DEFAULT_CFG)
_postprocess_safetensors(
    FOLDER / "modelopt-swizzled",
    hf_quant_config={"quant_algo": "NVFP4"},
    enable_swizzle_layout=True,
)

layer = compressed_tensors("compressed-tensors", "NVFP4A16")
values[f"compressed-tensors/{RANDOM}"] = dequantize(
    unpack_fp4_from_uint8(layer.weight_packed, 32, 128, torch.float32),
    layer.weight_scale.float(),
    args=layer.quantization_scheme.weights,
    global_scale=layer.weight_global_scale,
)
compressed_tensors("compressed-tensors-mxfp4", "MXFP4A16")
compressed_tensors("compressed-tensors-int4", "W4A16", target=RANDOM)

x = torch.randn(130, 96).bfloat16()
fitted = per_tensor_amax_to_scale(x.abs().max())
weights = {
    THREES: NVFP4Tensor.to_nvfp4(torch.full((32, 32), 3.0)),
    "row_major": NVFP4Tensor.to_nvfp4(x[:8], per_tensor_scale=fitted),
    "swizzled": NVFP4Tensor.to_nvfp4(x, per_tensor_scale=fitted, is_swizzled_scales=True),
}
torchao("torchao", weights)
values |= {f"torchao/{name}": w.dequantize(torch.float32) for name, w in weights.items()}
torchao("torchao-mxfp4", {RANDOM: MXTensor.to_mx(x[:8], torch.float4_e2m1fn_x2)})

save_file({name: v.detach() for name, v in values.items()}, FOLDER / "values.safetensors")
for file in FOLDER.glob("*/*"):
    if "safetensors" not in file.name:
        file.unlink()
