"""Write data/smollm2-*.safetensors: one layer as ModelOpt exports it, with its source and inputs.

Run it from this folder, with `pip install nvidia-modelopt==0.49.0 transformers accelerate`.
"""

import tempfile
from pathlib import Path

import modelopt.torch.quantization as mtq
import torch
from modelopt.torch.export import export_hf_checkpoint
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL, LAYER = "HuggingFaceTB/SmolLM2-135M-Instruct", "model.layers.15.self_attn.q_proj"
DATA = Path("../../data")
TEXT = (
    "A matrix multiplication reads two matrices and writes a third. On a GPU the hard part is not "
    "the arithmetic, but bringing the numbers to the tensor cores quickly enough. Four-bit weights "
    "help, because they take about a quarter of the memory, and a small scale for each block of "
    "sixteen values keeps most of their accuracy."
)

model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16).eval()
tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids[:, :64]
layer = model.get_submodule(LAYER)
original = {f"{LAYER}.weight": layer.weight.detach().clone()}
hook = layer.register_forward_pre_hook(lambda _, x: original.update(inputs=x[0][0].clone()))
with torch.no_grad():
    model(tokens)
hook.remove()
save_file(original, DATA / "smollm2-original.safetensors")

with tempfile.TemporaryDirectory() as folder:
    mtq.quantize(model, mtq.NVFP4_DEFAULT_CFG, lambda model: model(tokens))
    export_hf_checkpoint(model, export_dir=folder)
    exported = load_file(Path(folder, "model.safetensors"))
    kept = {key: tensor for key, tensor in exported.items() if key.startswith(LAYER)}
    save_file(kept, DATA / "smollm2-nvfp4.safetensors")
