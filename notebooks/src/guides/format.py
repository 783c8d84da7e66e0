# %% [markdown]
# # The NVFP4 format
#
# Every kernel in these notebooks computes `C = A @ B.T`, where A is M × K, B is N × K, and both are
# in NVFP4. In a model that is called W4A4, for four-bit weights and activations. This guide says
# what the format is, and what it costs in accuracy. It needs no GPU.
#
# NVFP4 stores a matrix in 4.5 bits a value. Four bits alone can tell only fifteen numbers apart,
# so the format adds two levels of scale:
#
#     value = e2m1(code) × (block_scale × tensor_scale)
#
# | Part | Type | One for every | Its job |
# |---|---|---|---|
# | code | E2M1, 4 bits | value | where the value lies within its block's range |
# | block scale | UE4M3, 8 bits | 16 values along K | that range |
# | tensor scale | FP32 | matrix | to bring the block scales within E4M3's reach |
#
# A name like E2M1 counts the bits of a small float: after the sign come two of exponent and one of
# mantissa. The U means that a scale has no sign, so it is stored as an E4M3 that is never negative.
# The block scales are also called *scale factors*, and those of A and B SFA and SFB. Here are all
# sixteen codes.

# %%
import numpy as np
import torch

import ladder
from common.display import diagrams, distributions
from common.display.style import SERIES
from common.nvfp4 import elements, scale_layout
from common.nvfp4.weights import real_weights

for code, value in enumerate(elements.E2M1_VALUES[:8]):
    print(f"{code:04b} is {value:<4}   {code | 8:04b} is {-value}")

# %% [markdown]
# Two codes share a byte, with the **even index in the low nibble**. A product cannot tell if you
# swap them in both operands, so check the bytes:

# %%
row = torch.tensor([[0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, 0, 0, 0, 0, 0, 0, -6]])
ladder.quantize(row, tensor_scale=1.0).codes.numpy().tobytes().hex(" ")

# %% [markdown]
# ## Quantising real weights
#
# Take one layer of a small language model, as [outputs, inputs], so that blocks run along the
# dimension that a product sums over.

# %%
weights, origin = real_weights()
print(f"Weights: {origin}")
w = ladder.quantize(weights)
print(w, f"takes {8 * w.nbytes / weights.numel():.2f} bits a value")

# %% [markdown]
# The recipe is that of NVIDIA's ModelOpt, and gives the same bytes:
#
# 1. The tensor scale is the largest magnitude over 6 × 448, the largest code times the largest
#    block scale.
# 2. A block's scale is its own largest magnitude over 6 × the tensor scale, rounded to E4M3.
# 3. Each value is divided by both scales, and rounded to the nearest code, with ties to even.

# %%
distributions.blocks(weights, w)

# %% [markdown]
# The levels are closest together near zero, where most weights are. A block's largest value lands
# near its outermost level, and one outlier coarsens the ruler for only fifteen neighbours.
#
# ## What it costs, and why there are two scales
#
# **Predict.** Block scales already follow each block's magnitude. Suppose that we did without the
# tensor scale, and multiplied the weights by 0.001, or by 10,000. Which would lose more? The next
# cell prints how far a round trip through the format moves the matrix, as a share of its norm.

# %%
factors = (1e-3, 1, 1e4)


def error(x, **options):
    return float((ladder.quantize(x, **options).dequantize() - x).norm() / x.norm())


for factor in factors:
    x = weights * factor
    print(
        f"weights × {factor:<6g} two levels: {error(x):.1%}   one: {error(x, tensor_scale=1):.1%}"
    )

# %% [markdown]
# A round trip moves the matrix by about a tenth of its norm. With block scales alone that holds
# only while they fit E4M3, from 2⁻⁹ to 448. Large weights are clipped, and small ones vanish almost
# entirely. The tensor scale makes the magnitude irrelevant.
#
# It has a consequence for kernels. The tensor cores see only codes and block scales, whose products
# reach 2688², so a sum is far beyond FP16 until the tensor scales are applied. Every step applies
# them in FP32, and narrows afterwards.
#
# ## The layout that tensor cores want
#
# An `NVFP4Tensor` keeps its block scales row by row. cuBLASLt and Blackwell's tensor cores want
# them in *atoms* of 128 rows × 4 scales, with rows 32 apart side by side. An atom is then 32 lines
# of 16 bytes, one for each lane of a warp.

# %%
atom = np.empty(512, object)
for r, column in np.ndindex(128, 4):
    atom[scale_layout.offset(r, column, columns=4)] = (r // 32, f"{r}, {column}")
groups, labels = np.array(atom.tolist(), object).T.reshape(2, 32, 16)[:, :5]
diagrams.grid(
    "The first five lines of an atom: each byte's row and scale",
    groups.astype(int),
    labels,
    across="byte",
    down="line",
    key={f"rows {32 * i} to {32 * i + 31}": SERIES[i] for i in range(4)},
)

# %% [markdown]
# Ragged edges are padded to whole atoms, with zeros: a leftover NaN there would spoil its row even
# though it multiplies only zeros. A tensor makes this copy the first time that a step asks for it,
# and again after an edit.
#
# ## Through a kernel
#
# Now multiply some activations by the first outputs of the layer, with the GB300 kernel of
# [notebook 00](../00_a_working_kernel.ipynb). These tensors are on the CPU, so it is emulated.
#
# **Predict.** Each operand is about 9.5% away from its original. How far will the product be from
# that of the originals: 9.5%, 19%, or something between?

# %%
x = torch.randn(64, weights.shape[1], generator=torch.Generator().manual_seed(0))
a, b = ladder.quantize(x), ladder.quantize(weights[:144])
c = ladder.load("step00")(a, b)

for name, truth in (("dequantised", ladder.reference(a, b)), ("original", x @ weights[:144].T)):
    print(f"{(c - truth).norm() / truth.norm():.2%} from the product of the {name} matrices")

# %% [markdown]
# The first figure is the kernel's doing, and is just FP16's rounding. The second is the format's:
# the two operands' errors are independent, so their squares add, and √2 × 9.5% is 13.4%. Keeping
# the two figures apart is why every step is verified against the dequantised product.

# %% [markdown]
# ---
#
# [The map](../README.md) · [The basics: a kernel from a blank cell](../basics/01_launch.ipynb) →
#
# If you have written a kernel with TMA and mbarriers before, go straight to
# [00 A working kernel](../00_a_working_kernel.ipynb).
