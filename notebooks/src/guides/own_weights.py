# %% [markdown]
# # Your own weights
#
# Two things decide whether NVFP4 suits a model: how far it moves a layer's outputs, and how much
# time it saves. We ask both of one layer of SmolLM2-135M-Instruct, the projection that makes the
# attention queries of block 15.
#
# NVIDIA's ModelOpt quantised and exported the model. `data/` keeps this layer of that export, so
# it needs no download. For a model of your own, give `load_checkpoint` its folder: it reads what
# ModelOpt, compressed-tensors, torchao, ComfyUI and MLX write.

# %%
import torch
from safetensors.torch import load_file

import ladder
from common.display import distributions
from common.display.tables import Table
from common.paths import DATA
from ladder.benchmark import perplexity
from ladder.hopper import layer_figures
from ladder.layer.reference import reference, rounded_activations, rounded_weights

checkpoint = ladder.load_checkpoint(DATA / "smollm2-nvfp4.safetensors")
checkpoint

# %% [markdown]
# So far only the file's header has been read. A look-up fetches one layer, so a checkpoint can be
# far larger than your memory.

# %%
name = "model.layers.15.self_attn.q_proj"
w = checkpoint[name]
w

# %% [markdown]
# To judge it we need what it replaced, and something to multiply. The second file holds the BF16
# weights, and the inputs that a forward hook caught while the model read 64 tokens of English.
# Random inputs would not do: real ones have a few channels that dwarf the rest.

# %%
original = load_file(DATA / "smollm2-original.safetensors")
weights, x = original[f"{name}.weight"], original["inputs"].float()
print(f"The weights take {weights.nbytes:,} bytes in BF16, and {w.nbytes:,} in NVFP4.")
print(
    "ladder.quantize gives ModelOpt's codes:", torch.equal(ladder.quantize(weights).codes, w.codes)
)

peaks = x.abs().amax(dim=0)
print(
    f"The median input channel peaks at {peaks.median():.2f}, and the largest at {peaks.max():.2f}."
)

# %% [markdown]
# ## As a layer
#
# `ladder.nn.Linear` takes the weights, any bias and the calibrated input scale from the checkpoint.
# It runs on a GPU if you move it to one that has its kernel, and else in the emulator.

# %%
layer = ladder.nn.Linear.from_checkpoint(checkpoint, name)
y = layer(original["inputs"])
layer, y.shape, y.dtype

# %% [markdown]
# ## Where the error comes from
#
# The weights are always rounded. The inputs are rounded only if you pass `activations="fp8"`, which
# makes long prompts faster on a Hopper, or `"nvfp4"`, which is what a Blackwell runs. `reference`
# makes each kind's roundings in plain torch.

# %%
exact = x.double() @ weights.double().T
outputs = {kind: reference(x, w, activations=kind) for kind in (None, "fp8", "nvfp4")}


def error(value, truth=exact):
    return f"{(value - truth).norm() / truth.norm():.2%}"


Table(
    ["What is rounded", "Error of the output"],
    [
        ["Only the kernel's sums and its BF16 result", error(y, outputs[None])],
        ["The weights, to NVFP4", error(outputs[None])],
        ["Then both operands, to FP8", error(outputs["fp8"])],
        ["The weights and the inputs, to NVFP4", error(outputs["nvfp4"])],
    ],
    "The norm of the difference, over the norm of the output.",
)

# %% [markdown]
# The kernel's share is far smaller than the format's. The large errors are nearly independent, so
# they add as squares. Note that NVFP4 inputs cost as much as the weights do: a checkpoint that was
# evaluated with 16-bit activations has not met the last row.
#
# An average can hide a bad token, so look at each.

# %%
distributions.row_errors(exact, {"16-bit inputs": outputs[None], "NVFP4 inputs": outputs["nvfp4"]})

# %% [markdown]
# ## The whole model
#
# Whether errors of this size matter is a question for the whole model. One answer is its
# *perplexity* on a text: roughly, how many equally likely guesses it has for each next token. Lower
# is better.
#
# `replace_linears` swaps every linear but the output's. On a GPU you would now simply run the
# model. The emulator is far too slow for that, so each swapped layer here computes from its
# dequantised values. This needs `pip install transformers`, and downloads 270 MB. Without either,
# the cell shows what we found.


# %%
def from_dequantised_values(layer, kind):
    values = rounded_weights(layer.quantized_weight(), kind)
    return lambda x: rounded_activations(x, kind) @ values.T  # This model has no biases.


if loaded := perplexity.load_model():
    model, tokens = loaded
    found = {"unquantised": perplexity.of(model, tokens)}
    swapped = [model.get_submodule(each) for each in ladder.nn.replace_linears(model)]
    print(f"Swapped {len(swapped)} linears, and read {tokens.numel()} tokens.")
    for label, kind in (("16-bit", None), ("FP8", "fp8"), ("NVFP4", "nvfp4")):
        for each in swapped:
            each.forward = from_dequantised_values(each, kind)
        found[f"NVFP4 weights, {label} activations"] = perplexity.of(model, tokens)
else:
    found = perplexity.shipped()

Table(
    ["Model", "Perplexity"],
    [[label, f"{value:.1f}"] for label, value in found.items()],
    f"{'Computed now' if loaded else 'Our record'}, on data/passage.txt.",
)

# %% [markdown]
# One short passage is a rough measure, and a model this small suffers more than a large one does.
# Run your own evaluation before you ship anything.
#
# ## What it saves
#
# Here is the layer at this model's size, and at the size that it has in a model of 70 billion
# parameters. 16 tokens stand for generating text, and 8192 for reading a long prompt.

# %%
layer_figures.times("small", "A layer of SmolLM2-135M")

# %%
layer_figures.times("prompts", "A layer of a 70B model", [(m, 8192, 8192) for m in (16, 8192)])

# %% [markdown]
# On our H100:
#
# - **Few tokens and a large layer** is where the format pays. The time goes on reading the
#   weights, and there are 3.6 times fewer bytes of them than in BF16.
# - **Many tokens** are bound by the tensor cores. With 16-bit activations the best to hope for is
#   to match BF16 in a fraction of its memory. FP8 goes past that, and Blackwell's FP4 further.
# - **A small layer** has little to save but memory.
#
# [The layer's notebooks](../layer/1_sixteen_bit_activations.ipynb) show how these kernels work.
#
# ## When a layer will not load
#
# The loader refuses whatever would give a wrong product, and says which layer and why. The most
# common mistake is to open the model as it was before quantising:

# %%
try:
    ladder.load_checkpoint(DATA / "smollm2-original.safetensors")
except ladder.CheckpointError as refusal:
    print(str(refusal).replace(str(DATA), "data"))

# %% [markdown]
# | You have | Do this |
# |---|---|
# | Floats | `ladder.quantize(weight)` |
# | A model that torchao has quantised in memory | `ladder.from_torchao(layer.weight)` |
# | An AWQ export | `w, scale = checkpoint.awq_layer(name)`, then `ladder.quantize(x * scale)` |
# | MXFP4, FP8 or integers | Dequantise with the library that wrote it, then `ladder.quantize` |
#
# [The API's page](../../docs/api.md) lists each library's names, and the other refusals.
#
# ---
#
# ← [Fusing](fusing.ipynb) ·
# [The map](../README.md) ·
# [Layer 1 Sixteen-bit activations](../layer/1_sixteen_bit_activations.ipynb) →
