# %% [markdown]
# # Layer 3 · The quantiser as a kernel
#
# A Blackwell's FP4 tensor cores need both operands in NVFP4, so there a layer must round `x` on
# every call. Written in torch, that recipe is dozens of launches and several waits for the host.
# It takes about a millisecond, in front of a GEMM of 16 µs.
#
# The recipe is the same for each block of 16 values, so one thread can take one block: it loads 32
# bytes, and stores 8 bytes of codes and one of scale.

# %%
import torch

import ladder
from common.display.source import source_of
from common.display.tables import Table
from common.runtime.targets import SM90, SM103, SM120
from ladder.hopper import layer_figures
from ladder.layer import quantizer
from ladder.running.execution import Options, run

source_of(quantizer.quantize, quantizer.block_scale)

# %% [markdown]
# Three things keep the host out of it:
#
# - **The scales go straight into the GEMM's layout**, padding included, so nothing repacks them.
# - **The tensor scale stays on the GPU.** A checkpoint usually brings one from calibration.
#   Without one, a first launch leaves each CTA's largest magnitude, and every CTA of the second
#   reduces those few numbers for itself.
# - **Nothing checks for NaN.** A block that holds a NaN or an infinity gets a NaN as its scale, and
#   the GEMM carries that into the token's outputs.
#
# ## The same bytes
#
# **Predict.** The recipe divides each value by its block's step. A kernel would rather multiply by
# one reciprocal. Can that change a code?

# %%
ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0])
steps = torch.arange(8.0, 16)[:, None] * torch.arange(1.0, 64, 2)[:, None, None]
values = ties * steps  # Each lies exactly halfway between two codes.
print("Moved off the tie by a division:  ", int((values / steps != ties).sum()))
print("Moved off the tie by a reciprocal:", int((values * (1 / steps) != ties).sum()))

# %% [markdown]
# It can, and 16-bit inputs do land on ties. PTX's `div.rn` is right, but it takes a slow path when
# it meets a zero: on an H200, it made the output of a ReLU take twice as long. So we multiply,
# and then correct the product twice with fused multiply-adds.
#
# Blackwell rounds two values to E2M1 in one instruction. Hopper has none, but a code is a concave
# function of the magnitude, made of straight pieces, so it is the least of a few lines.

# %%
source_of(
    quantizer.divide_by_reciprocal, quantizer.convert_natively, quantizer.convert_by_arithmetic
)

# %% [markdown]
# We build it for each ladder's GPU, run it in the emulator, and compare it with the recipe.

# %%
torch.manual_seed(0)
x = torch.randn(128, 64).bfloat16()
expected, rows = ladder.quantize(x), []
for target in (SM90, SM103, SM120):
    plan, made = quantizer.plan(x, expected.tensor_scale, target)
    counts = run(plan, Options(strict=True))
    same = made.codes.equal(expected.codes) and made.laid_out.equal(expected.repacked_scales())
    rows.append([target.gpus, str(same), f"{32 * counts['instructions'] / x.numel():.0f}"])
Table(["GPU", "The recipe's bytes", "PTX instructions a value"], rows, "Counted in the emulator.")

# %% [markdown]
# A pass like this is bound by memory, so the baseline is a plain copy. Only the Hopper build has
# run on a GPU.

# %%
layer_figures.bandwidth()

# %% [markdown]
# Fitting the scale reads `x` twice, which is why calibration is worth having. `ladder.quantize`
# uses this kernel on a GPU, and so does a layer that asks for it:

# %%
weight = ladder.quantize(torch.randn(32, 64))
x[1, 5] = torch.inf
ladder.linear(x[:3], weight, activations="nvfp4", input_scale=0.002)[:, :4]

# %% [markdown]
# ## Exercise: round it yourself
#
# This conversion rounds each magnitude to a multiple of a half, which is right up to 2. Above that,
# E2M1's values are 3, 4 and 6. Finish it in your own way. The checker tries every tie.

# %%
from common.device import dsl
from ladder.layer.exercise import check_conversion


def convert(values):
    word = dsl.Int32(0)
    for index, value in enumerate(values):
        magnitude = dsl.ptx("abs.f32 $out, $v;", out=dsl.Float32, v=value)
        halves = dsl.ptx("cvt.rni.s32.f32 $out, $v;", out=dsl.Int32, v=2 * magnitude)
        word |= (dsl.min(halves, 7) + 8 * dsl.Int32(value < 0)) << 4 * index
    return word


check_conversion(convert)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The values 0 to 2 have the codes 0 to 4, in steps of a half. From 2 to 4 a step is 1, and from 4
# to 6 it is 2. Write the code on each piece as `slope * magnitude + start`.
#
# <details><summary>Hint 2</summary>
#
# Round `slope * magnitude` for all three pieces, add each one's start, and take the least of those
# and 7. `cvt.rni` sends a tie to the even integer, which is what E2M1 wants.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/layer/3.py](../solutions/layer/3.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [2 Fill the GPU](2_fill_the_gpu.ipynb) ·
# [The map](../README.md) ·
# [4 Eight bits for long prompts](4_eight_bits.ipynb) →
