# %% [markdown]
# # Layer 4 · Eight bits for long prompts
#
# With thousands of tokens, [our 16-bit kernel](1_sixteen_bit_activations.ipynb) and cuBLAS run at
# the same limit: that of the 16-bit tensor cores. No tuning passes it. But Hopper's tensor cores
# also take FP8, and an MMA then covers twice as much of K in the same time.
#
# The price is accuracy. E4M3, the FP8 type that we use, has 4 significant bits. The activations
# have 8, and a weight, which is a code times its scale, has up to 6. So both are rounded again.
#
# **Predict.** NVFP4 weights have already moved this layer's output by about 6%. Rounding to FP8
# moves each value by 2% to 3% more. What will the total be?

# %%
from safetensors.torch import load_file

import ladder
from common.display import distributions
from common.display.source import source_of
from common.display.tables import Table
from common.paths import DATA
from ladder.hopper import layer_figures
from ladder.layer import fp8
from ladder.layer.reference import reference
from ladder.layer.tilings import persistent

name = "model.layers.15.self_attn.q_proj"
weight = ladder.load_checkpoint(DATA / "smollm2-nvfp4.safetensors")[name]
original = load_file(DATA / "smollm2-original.safetensors")
x = original["inputs"]
exact = x.double() @ original[f"{name}.weight"].double().T

kinds = {"16 bits": None, "FP8": "fp8", "NVFP4": "nvfp4"}
outputs = {label: reference(x, weight, activations=kind) for label, kind in kinds.items()}


def error(y, truth):
    return f"{(y - truth).norm() / truth.norm():.1%}"


Table(
    ["Activations", "From the 16-bit layer", "From the unquantised layer"],
    [[label, error(y, outputs["16 bits"]), error(y, exact)] for label, y in outputs.items()],
    "The norm of the difference, over the norm of the output, for one layer of SmolLM2-135M.",
)

# %% [markdown]
# Independent errors add as squares, so the smaller one hides behind the larger. It is still an
# error that you did not have before, which is why FP8 is never the default.

# %%
distributions.row_errors(exact, {label: outputs[label] for label in ("16 bits", "FP8")})

# %% [markdown]
# ## The change
#
# The skeleton, the main loop and the epilogues stay. The decoder is new: it decodes to FP16 as
# before, and rounds pairs to E4M3. That type has a narrow range, so each row of the weights is
# first lifted by a power of two. `rescale` tells the epilogue what takes that out again.

# %%
source_of(fp8.Fp8)

# %% [markdown]
# The activations need a pass, which gives each token a scale of its own. And a pass can shuffle for
# free, as in [step 23](../23_agree_on_an_order.ipynb). An FP8 fragment holds four neighbouring
# values where a 16-bit one holds two, so the pass reorders `x` to suit the weights as they are
# packed already. One copy of the weights serves FP16, BF16 and FP8.

# %%
source_of(fp8.round_token, fp8.round_block)

# %% [markdown]
# The check is against a reference that makes the same roundings. On a GPU it also allows for the
# sums: Hopper adds FP8 products with fewer bits than FP32 has, which the emulator does not imitate.

# %%
tilings = {"16 bits": persistent(256), "FP8": persistent(256, fp8=True)}
print(tilings["FP8"].verify(70, 136, 272, strict=True))
for label, tiling in tilings.items():
    counts = tiling.count(256, 128, 256)
    print(
        f"{label}: {counts['tensor_core_cycles']:,} tensor-core cycles, "
        f"and {counts['tma_load_bytes']:,} bytes loaded"
    )

# %% [markdown]
# ## Wider than an MMA
#
# An MMA now takes twice as many weights, and each must also be rounded. So the threads decode for
# more than twice as long, while the tensor cores work for as long as before. Only a wider tile
# gives them more to do for each decode. One `wgmma` takes at most 256 tokens, but two can share the
# same registers of weights. The limit is the sums: 336 tokens take 168 of a thread's 232 registers.
#
# **Predict.** The down projection of Qwen3.6-27B has 40 rows of tiles. With 1000 tokens, how many
# waves do 132 SMs need for tiles of 128, 256 and 336 tokens?

# %%
layer_figures.times("fp8-widths", "FP8 tiles of 128 features, by their tokens")

# %% [markdown]
# They need three, two and one. So the widest gains twice here: it decodes each weight only three
# times, and it has no last wave to [share out](2_fill_the_gpu.ipynb).
#
# ## The speed
#
# Our times include the pass.

# %%
layer_figures.times("prompts", "Each kind of activation, on a layer of 8192 × 8192")

# %% [markdown]
# FP8 pays from a few hundred tokens up. With 16 tokens the time goes on reading the weights, which
# FP8 does not shrink, so the pass is pure loss. NVFP4 activations never pay on a Hopper.
#
# ## Exercise: one scale for all tokens
#
# A single scale for all of `x` would let the pass read each value once. `rounded` does that. The
# checker makes one token 100,000 times louder than the rest, as a badly behaved model might. Give
# each token its own scale, and see what becomes of the quiet ones.

# %%
import torch

from ladder.layer.exercise import check_rounding


def rounded(x):
    scale = x.abs().max() / 448
    return (x / scale).to(torch.float8_e4m3fn).float() * scale


check_rounding(rounded)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A token is a row of `x`. `x.abs().amax(dim=-1, keepdim=True)` gives each row's largest magnitude,
# in a shape that divides `x`.
#
# <details><summary>Hint 2</summary>
#
# Ours is [solutions/layer/4.py](../solutions/layer/4.py).
#
# </details>
# </details>
#
# ---
#
# ← [3 The quantiser as a kernel](3_the_quantiser.ipynb) ·
# [The map](../README.md) ·
# [5 At home in torch](5_at_home_in_torch.ipynb) →
