# %% [markdown]
# # Layer 5 · At home in torch
#
# A fast kernel is not yet a fast model. With few tokens, a layer is over in less time than Python
# takes to launch it, so servers record a whole model as a *CUDA graph* and replay that. They also
# run `torch.compile`, which fuses the small operations between the layers. A layer must let both
# happen: it may never wait for the GPU, and the compiler must be able to see past it.
#
# ## A module
#
# `ladder.nn.Linear` takes the place of `torch.nn.Linear`. `replace_linears` swaps all of a model's.

# %%
import torch

import ladder
from common.display.source import source_of
from ladder.hopper import layer_figures
from ladder.layer import functional, operators

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(128, 256), torch.nn.GELU(), torch.nn.Linear(256, 64))
model = model.bfloat16().requires_grad_(False)
x = torch.randn(2, 4, 128).bfloat16()
before = model(x)

ladder.nn.replace_linears(model)
print(model)
print(f"The output moves by {(model(x) - before).norm() / before.norm():.0%}.")

# %% [markdown]
# It holds the weights once, in [the kernel's order](1_sixteen_bit_activations.ipynb). Those buffers
# are its `state_dict`, so whatever loads into one has loaded into the other. For other libraries,
# `ladder.nn.standard_state_dict` gives ModelOpt's names and order.

# %%
layer = model[0]
bits = 8 * sum(buffer.nbytes for buffer in layer.buffers()) / (128 * 256)
print(f"In memory: {[name for name, _ in layer.named_buffers()]}, {bits:.2f} bits a weight")
for name, tensor in layer.state_dict().items():
    print(f"Saved: {name:15} {tensor.dtype} {list(tensor.shape)}")

# %% [markdown]
# ## An operator
#
# `torch.compile` traces Python with tensors that have shapes and no data. Our launch takes
# addresses, so tracing into it would fail. A *custom operator* is a box that the compiler does not
# open. It needs only a *fake* version, which gives the shape of the result.

# %%
source_of(functional.packed_linear, operators.packed_linear_result)

# %% [markdown]
# **Predict.** How many nodes will the compiler see for each of our layers? This backend prints the
# graph that it is given. `fullgraph=True` makes any break in that graph an error.


# %%
def show_and_run(graph, example_inputs):
    print(*(node.target for node in graph.graph.nodes if node.op == "call_function"), sep="\n")
    return graph.forward


compiled = torch.compile(model, fullgraph=True, backend=show_and_run)
print("Equal to the eager result:", torch.equal(compiled(x), model(x)))

# %% [markdown]
# An eager call goes round the operator, to spare the host torch's dispatcher, unless a gradient
# might be asked for. The kernels are for inference, and say so rather than give a wrong one:

# %%
try:
    layer(x.clone().requires_grad_()).sum().backward()
except RuntimeError as refusal:
    print(refusal)

# %% [markdown]
# ## A whole decoder layer
#
# Here is one decoder layer of Llama-3-8B's size: four linears, attention, two norms and the gated
# activation. Each bar is the replay of a CUDA graph. The BF16 layer has the same weights,
# dequantised. `ladder/benchmark/layer_arms.py` holds the code.

# %%
layer_figures.times("decoder", "A decoder layer of Llama-3-8B's size")

# %% [markdown]
# With 16 tokens the layer is bound by reading its weights, and ours are 3.6 times smaller. With 512
# the tensor cores bound both. Ours is then about 5% slower, and what it saves is memory.
#
# ## Exercise: a layer that can be captured
#
# This layer fits its own input scale, but `.item()` makes the host wait for the GPU. A CUDA graph
# cannot hold a wait. Keep the scale in a tensor, so that there is none. The checker runs your
# function on tensors that have no data, as a compiler does, and then on real ones.

# %%
from ladder.layer.exercise import check_no_wait


def forward(x, weight):
    scale = x.abs().max().item() / (6 * 448)
    return ladder.linear(x, weight, activations="nvfp4", input_scale=scale)


check_no_wait(forward)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# `input_scale` may be a tensor as well as a number. The kernel then reads it from memory when it
# runs.
#
# <details><summary>Hint 2</summary>
#
# Drop `.item()`. `x` is in BF16, so convert to FP32 before you divide if you want the very scale
# that the layer would fit.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/layer/5.py](../solutions/layer/5.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [4 Eight bits for long prompts](4_eight_bits.ipynb) ·
# [The map](../README.md) ·
# [6 From a plain GEMV](6_from_a_plain_gemv.ipynb) →
