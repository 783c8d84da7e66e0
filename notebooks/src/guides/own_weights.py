# %% [markdown]
# # Your own weights
#
# Two things decide whether NVFP4 suits a model: how far it moves a layer's outputs, and how much
# time it saves. We ask both of one layer. **To ask them of your own model, change `path`** to its
# file or folder. It may be from ModelOpt, compressed-tensors, torchao, ComfyUI or MLX.
#
# Our sample is the projection that makes the attention queries in block 15 of
# SmolLM2-135M-Instruct, as NVIDIA's ModelOpt exported it. Nothing is downloaded unless you ask.

# %%
import torch

import ladder
from common.display import distributions
from common.display.tables import Table
from common.paths import DATA
from common.runtime.gpu import current_gpu
from ladder.benchmark import own_layer, perplexity
from ladder.experts import reference as experts_reference
from ladder.experts.weights import Call
from ladder.hopper import layer_figures
from ladder.layer.reference import reference, rounded_activations, rounded_weights

path = DATA / "smollm2-nvfp4.safetensors"

# The rest is optional.
name = None  # A layer's name. By default it is the middle one of those that are not experts.
unquantised = DATA / "smollm2-original.safetensors"  # It is used only if it has that very layer.
inputs = None  # A tensor of the layer's inputs, [..., K], such as a forward hook catches.
whole_model = False  # True also runs the whole model. For the sample, that downloads 270 MB.

checkpoint = ladder.load_checkpoint(path)
checkpoint

# %% [markdown]
# So far only the file's header has been read. A look-up fetches one layer, so a checkpoint can be
# far larger than your memory. `checkpoint[name]` gives the weights. `awq_layer` also gives the
# factor by which an AWQ export multiplies each input, which is 1 for any other.

# %%
layers = [each for each in checkpoint if "experts" not in each.split(".")] or list(checkpoint)
name = name or layers[len(layers) // 2]
w, factors = checkpoint.awq_layer(name)
n, k = w.shape
print(f"{name}: {w}")
print(f"The weights take {2 * n * k:,} bytes in BF16, and {w.nbytes:,} in NVFP4.")

# %% [markdown]
# To judge it we need what it replaced, and something to multiply. For the sample, the second file
# holds the BF16 weights, and the inputs that a forward hook caught while the model read 64 tokens
# of English. Real inputs have a few channels that dwarf the rest. If there are none for your layer
# we make some up, and the errors below are then only a rough guide.

# %%
original, caught = own_layer.originals(unquantised, name, w.dequantize() * factors)
if original is None:
    print(f"`unquantised` has no matching {name}.weight, so its own error is not shown.")
    print(
        "That file is of another model, or has this matrix fused with others, as experts often are."
    )
else:
    same = torch.equal(ladder.quantize(original).codes, w.codes)
    print("ladder.quantize gives the checkpoint's codes:", same)

x = caught if inputs is None else inputs
if x is None:
    print("These inputs are made up. Set `inputs` to use real ones.")
    x = own_layer.made_up_inputs(k)
x = x.detach().cpu().reshape(-1, x.shape[-1]).float()
peaks = x.abs().amax(dim=0)
print(f"The median input channel peaks at {peaks.median():.2f}, the largest at {peaks.max():.2f}.")
scaled = (x * factors).bfloat16()

# %% [markdown]
# ## As a layer
#
# `ladder.nn.Linear.from_checkpoint(checkpoint, name)` takes the weights, any bias and the
# calibrated input scale. It runs on a GPU if you move it there, and else in the emulator. The
# emulator is slow, so here we build the layer from at most a corner of a large matrix.

# %%
tokens, corner = own_layer.corner(scaled, w)
bias = checkpoint.bias(name)
bias = None if bias is None else bias[: corner.shape[0]].bfloat16()

device = "cuda" if (gpu := current_gpu()) and gpu.architecture else "cpu"
layer = ladder.nn.Linear.from_weight(corner, bias).to(device)
y = layer(tokens.to(device)).cpu()
layer, y.shape, y.dtype

# %% [markdown]
# ## Where the error comes from
#
# The weights are always rounded. The inputs are rounded only if you pass `activations="fp8"`, which
# makes long prompts faster on a Hopper, or `"nvfp4"`, which is what a Blackwell's tensor cores
# take. `reference` makes each kind's roundings in plain torch. The bias is not rounded, so only the
# check of the kernel includes it.

# %%
outputs = {kind: reference(scaled, w, activations=kind) for kind in (None, "fp8", "nvfp4")}
exact = outputs[None] if original is None else x.double() @ original.double().T


def error(value, truth=exact):
    return f"{(value - truth).norm() / truth.norm():.2%}"


Table(
    ["What is rounded", "Error of the output"],
    [
        ["Only the kernel's sums and its BF16 result", error(y, reference(tokens, corner, bias))],
        ["The weights, to NVFP4", "not known" if original is None else error(outputs[None])],
        ["Then both operands, to FP8", error(outputs["fp8"])],
        ["Or then the inputs, to NVFP4", error(outputs["nvfp4"])],
    ],
    "The norm of the difference, over the norm of the output with "
    + ("the NVFP4 weights." if original is None else "the original weights."),
)

# %% [markdown]
# The kernel's share is far smaller than the format's. The large errors are nearly independent, so
# they add as squares. In the sample, NVFP4 inputs cost as much as the weights do: a checkpoint that
# was evaluated with 16-bit activations has not met the last row.
#
# An average can hide a bad token, so look at each.

# %%
first = {"FP8 inputs": outputs["fp8"]} if original is None else {"16-bit inputs": outputs[None]}
distributions.row_errors(exact, {**first, "NVFP4 inputs": outputs["nvfp4"]})

# %% [markdown]
# ## The whole model
#
# Whether errors of this size matter is a question for the whole model. One answer is its
# *perplexity* on a text: roughly, how many equally likely guesses it has for each next token. Lower
# is better. Computing it needs `pip install transformers accelerate`, and `whole_model = True`.
#
# `ladder.nn.from_pretrained` loads a quantised model's folder, which must hold its tokeniser too.
# The sample is a single layer, so for it we download the model and call `replace_linears`, which
# swaps every linear but the output's. On a GPU you would now simply run the model. The emulator is
# far too slow for that, so each layer here computes from its dequantised values. So do any experts,
# whose tokens keep their 16 bits in every row of the table.


# %%
def from_dequantised_values(layer, kind):
    def linear(x):
        weights = rounded_weights(layer.quantized_weight(), kind)
        return torch.nn.functional.linear(rounded_activations(x, kind), weights, layer.bias)

    def experts(hidden_states, top_k_index, top_k_weights):
        parts = hidden_states, top_k_index, top_k_weights
        call = Call(*(part.flatten(0, -2) for part in parts))
        y = experts_reference.reference(call, layer.packed_weights())
        return y.to(hidden_states.dtype).view(hidden_states.shape)

    return linear if isinstance(layer, ladder.nn.Linear) else experts


is_sample, found, model = checkpoint.path.parent == DATA, {}, None
if whole_model and not is_sample:
    text = perplexity.passage_for(path).to(device)
    model = ladder.nn.from_pretrained(path, dtype=torch.float32, device_map=device)
elif whole_model and (loaded := perplexity.load_model()):
    model, text = loaded
    found["unquantised"] = perplexity.of(model, text)
    ladder.nn.replace_linears(model)

if model is not None:
    for label, kind in (("16-bit", None), ("FP8", "fp8"), ("NVFP4", "nvfp4")):
        for each in model.modules():
            if isinstance(each, ladder.nn.Linear | ladder.nn.Experts):
                each.forward = from_dequantised_values(each, kind)
        found[f"NVFP4 weights, {label} activations"] = perplexity.of(model, text)

table = Table(
    ["Model", "Perplexity"],
    [[label, f"{value:.1f}"] for label, value in (found or perplexity.shipped()).items()],
    f"{'Computed now' if found else 'Our record for SmolLM2-135M-Instruct'}, on data/passage.txt.",
)
table if found or is_sample else "Set whole_model = True to compute your model's perplexity."

# %% [markdown]
# One short passage is a rough measure, and a model as small as SmolLM2 suffers more than a large
# one does. Run your own evaluation before you ship anything.
#
# ## What it saves
#
# Here is a layer of this one's size: measured if you have a Hopper, and else estimated. 16 tokens
# stand for generating text, and 8192 for reading a long prompt.

# %%
own_layer.speed(n, k)

# %% [markdown]
# For comparison, this is a layer of a model with 70 billion parameters.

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
# | Floats | `ladder.quantize(weight)`, or `ladder.nn.replace_linears(model)` |
# | A model that torchao has quantised in memory | `ladder.from_torchao(layer.weight)` |
# | An AWQ export | `w, scale = checkpoint.awq_layer(name)`, then `ladder.quantize(x * scale)` |
# | MXFP4, FP8 or integers | Dequantise with the library that wrote it, then `ladder.quantize` |
#
# [The page on models](../../docs/models.md) lists each library's names, and the other refusals.
#
# ---
#
# ← [Fusing](fusing.ipynb) ·
# [The map](../README.md) ·
# [Layer 1 Sixteen-bit activations](../layer/1_sixteen_bit_activations.ipynb) →
