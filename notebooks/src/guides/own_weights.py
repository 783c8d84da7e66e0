# %% [markdown]
# # Your own weights
#
# Two things decide whether NVFP4 suits a model: how far it moves a layer's outputs, and how much
# time it saves. We ask both of one layer of SmolLM2-135M-Instruct, the projection that makes the
# attention queries of block 15.
#
# NVIDIA's ModelOpt quantised and exported the model. `data/` keeps this layer of that export, so
# nothing is downloaded. For a model of your own, give `load_checkpoint` its folder: it reads what
# ModelOpt, compressed-tensors and torchao write.

# %%
import torch
from safetensors.torch import load_file

import ladder
from common.display import distributions
from common.display.tables import Table
from common.paths import DATA
from ladder.benchmark import layer_speed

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
# ## Through a kernel
#
# A linear layer computes `x @ weight.T`, which is just what the steps compute, so nothing is
# transposed. Both operands must be in NVFP4. `ladder.gemm` then picks a step for the GPU and the
# shape, and with no GPU it emulates one.

# %%
device = "cuda" if layer_speed.can_time() else "cpu"
a = ladder.quantize(x)
y = ladder.gemm(a.to(device), w.to(device)).cpu()
y.shape, y.dtype

# %% [markdown]
# ## Where the error comes from
#
# There are three roundings between the model's output and ours. Take them one at a time.

# %%
exact = x @ weights.float().T
weights_only = x @ w.dequantize().T


def error(value, truth=exact):
    return f"{(value - truth).norm() / truth.norm():.2%}"


Table(
    ["What is rounded", "Error of the output"],
    [
        ["The weights, to NVFP4", error(weights_only)],
        ["The inputs, to NVFP4", error(a.dequantize() @ weights.float().T)],
        ["The kernel's sums and its FP16 result", error(y, ladder.reference(a, w))],
        ["All three", error(y)],
    ],
    "The norm of the difference, over the norm of the output.",
)

# %% [markdown]
# The kernel's share is hundreds of times smaller than the format's. The two large errors are
# nearly independent, so they add as squares. Note that the inputs cost as much as the weights: a
# checkpoint that was evaluated with 16-bit activations has met only the first row.
#
# An average can hide a bad token, so look at each.

# %%
distributions.row_errors(exact, {"weights in NVFP4": weights_only, "weights and inputs": y})

# %% [markdown]
# Most tokens are close to the average, but the first is far worse. Whether errors of this size
# matter is a question for the whole model: run your own evaluation before you ship it.
#
# ## What it saves
#
# Here is `ladder.gemm` at this layer's size, and at the size that the same layer has in a model of
# 70 billion parameters. 16 tokens stand for generating text, and 8192 for reading a long prompt.

# %%
layer_speed.picture([(m, n, k) for n, k in (w.shape, (8192, 8192)) for m in (16, 8192)])

# %% [markdown]
# The bars are for Gaussian data of these shapes, and leave out quantising the inputs. On our H100:
#
# - **Few tokens and a large layer** is where the format pays. The time goes on reading the
#   weights, and there are 3.6 times fewer bytes of them than in FP16.
# - **Many tokens and a large layer** is bound by the tensor cores, and Hopper's multiply only FP16.
#   The best to hope for is to match FP16 in a fraction of its memory. Blackwell's take FP4 itself.
# - **Many tokens and this small layer** is a loss. The steps are tuned for a K in the thousands.
#   At 576 we are a little behind expanding both operands for cuBLAS, and well behind plain FP16.
#
# So time your own shapes. On a GPU that runs a step, the cell above measures them afresh.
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
