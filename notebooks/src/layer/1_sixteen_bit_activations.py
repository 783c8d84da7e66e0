# %% [markdown]
# # Layer 1 · Sixteen-bit activations
#
# Every step of the ladders multiplies two NVFP4 matrices. A model has only one: its weights. The
# other operand, the *activations* `x`, comes out of the layer before in BF16, with one row for each
# token. We could round `x` to NVFP4 first, as a Blackwell must. But Hopper's tensor cores take 16
# bits, so we would be rounding it only to widen it again.
#
# Four-bit weights with 16-bit activations are called *W4A16*, or weight-only quantisation. This
# series builds that layer, which is the one that a model calls. It follows the Hopper ladder, and
# borrows most from [step 25](../25_swap_the_operands.ipynb). First, what does that rounding cost?
# Here is a real layer with real inputs.

# %%
import torch
from safetensors.torch import load_file

import ladder
from common.display.source import source_of
from common.paths import DATA
from ladder.hopper import layer_figures
from ladder.layer import choice, decoders, main_loop
from ladder.layer.reference import reference

name = "model.layers.15.self_attn.q_proj"
weight = ladder.load_checkpoint(DATA / "smollm2-nvfp4.safetensors")[name]
original = load_file(DATA / "smollm2-original.safetensors")
x = original["inputs"]
exact = x.double() @ original[f"{name}.weight"].double().T

for kind in (None, "nvfp4"):
    error = (reference(x, weight, activations=kind) - exact).norm() / exact.norm()
    print(f"activations={kind!r:8} the output is {error:.1%} from the unquantised layer's")

# %% [markdown]
# So leaving `x` alone is more accurate, and needs no pass over it. TMA copies `x` into shared
# memory, and `wgmma` reads it from there. Only the weights are decoded, straight into registers.
#
# ## The weights must give way
#
# [Step 23](../23_agree_on_an_order.ipynb) made the decode cheap by shuffling the other operand
# along K, during its pass. Now there is no pass, so `x` keeps its order, and `wgmma` dictates which
# codes each thread must supply. They are scattered:

# %%
layer_figures.panel()

# %% [markdown]
# But the weights never change, so we can shuffle *them*, once. `ladder/layer/packing.py` puts each
# 64 × 64 *panel* of codes in thread order, with its block scales right behind. It stays 4.5 bits a
# weight, one TMA copy brings a stage, and one 32-bit word is one MMA's fragment.
#
# ## Decoding to BF16
#
# Both operands of an MMA have one type. For FP16 we keep the ladder's trick: put a code's bits at
# the bottom of the exponent, and multiply by the scale. BF16 has three more bits of exponent, so
# the same move gives a number 2¹²⁶ times too small.
#
# **Predict.** BF16 keeps only 8 significant bits. Is a code times its scale still exact?

# %%
source_of(decoders.Bf16.decode)

# %% [markdown]
# It is: a code has 2 significant bits and a scale has 4, so their product has at most 6. Here is
# the main loop. While the tensor cores work on one batch of MMAs, the threads decode the next.

# %%
source_of(main_loop.multiply, main_loop.read_stage, main_loop.start_batch)

# %% [markdown]
# A `Tiling` is this kernel with its sizes chosen. We verify the one for 16 tokens on a ragged
# shape, in strict mode, with a bias. The epilogue adds that in FP32, before the only rounding.

# %%
tiling = choice.best_tiling((16, 8192, 8192), sm_count=132)
tiling.verify(13, 70, 1040, strict=True)

# %% [markdown]
# The emulator also counts what TMA brings. Take away `x`, and the rest is the weights.

# %%
m, n, k = 16, 64, 1024
counts = tiling.count(m, n, k)
weight_bytes = counts["tma_load_bytes"] - 2 * m * k
print(f"{8 * weight_bytes / (n * k)} bits a weight, and {counts['mma_instructions']} MMAs")

# %% [markdown]
# ## Against the baselines
#
# `ladder.linear` is the whole layer. It takes any leading shape, and runs CPU tensors in the
# emulator.

# %%
y = ladder.linear(x[:16].view(2, 8, -1), weight)
y.shape, y.dtype

# %% [markdown]
# One baseline is cuBLAS on weights that stay in BF16. The other is Humming, a library of kernels
# for quantised weights, which also takes BF16 activations and also repacks its weights once.

# %%
shapes = [(m, 8192, 8192) for m in (1, 16, 64, 128, 512)]
layer_figures.times("linear", "A layer of 8192 × 8192, from BF16 to BF16", shapes)

# %% [markdown]
# With few tokens the time goes on reading the weights: 38 MB, or 12.6 µs at 3 TB/s. With 512 it
# goes on the tensor cores, which do the same work as cuBLAS's. The sizes that get close to both
# limits are the subject of [the next notebook](2_fill_the_gpu.ipynb). For up to 16 tokens, and on
# any GPU but a Hopper, `linear` feeds the same decode to
# [another kernel](6_from_a_plain_gemv.ipynb).
#
# ## Exercise: the two factors
#
# `decode` takes a `scale_pair`: two rows' block scales, times 2¹¹⁹, as a pair of BF16 values.
# `four` holds those rows' E4M3 bytes for two blocks, and `odd` says which block is wanted.
#
# This version moves each byte into place, sets the exponent's top bits with an OR, and multiplies
# once. It passes on ordinary weights, but it is wrong. Which block scales does it get wrong, and
# why? Mend it, without calling the layer's own. The checker tries every scale.

# %%
from dataclasses import dataclass

from common.device import half
from ladder.layer.exercise import check_decoder


@dataclass(frozen=True)
class Cheaper(decoders.Bf16):
    def scale_pair(self, four, odd):
        bits = (four >> 4 if odd else four << 4) & 0x07F007F0 | 0x70007000  # The scales × 2¹⁰⁴.
        return half.multiply_bf16(bits, 0x47004700)  # × 2¹⁵


check_decoder(Cheaper())

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# What do the bytes 0 to 7 have in common? An E4M3 number whose exponent field is zero has no hidden
# leading one, and the OR gives it one.
#
# <details><summary>Hint 2</summary>
#
# A multiplication does treat such a number rightly, and you need two. `bits`, without the OR,
# is the scales × 2⁻¹²⁰, and the result must be the scales × 2¹¹⁹. The BF16 number 2ⁿ has the
# bits `(n + 127) << 7`, and a factor has them in both halves, as in `0x47004700`.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/layer/1.py](../solutions/layer/1.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [27 A stage for each warp](../27_a_stage_for_each_warp.ipynb) ·
# [The map](../README.md) ·
# [2 Fill the GPU](2_fill_the_gpu.ipynb) →
