# %% [markdown]
# # Layer 6 · From a plain GEMV
#
# The layer's kernel so far needs a Hopper, for `wgmma` and TMA. This notebook and the next build
# one that runs on every GPU from an A100 on, and is what `ladder.linear` uses on all but a Hopper.
# **On an RTX 30, 40 or 50, the plots below are timed on your own GPU.** You can read these two
# straight after [the first](1_sixteen_bit_activations.ipynb), whose packed weights and decode they
# use.
#
# A model that writes one token at a time multiplies a matrix by a vector, which BLAS calls a
# *GEMV*. Every weight is used once, so nothing can be faster than reading them all.
#
# ## One warp for sixteen rows
#
# Call sixteen rows of the weights a *strip*. In each 64 × 64 panel, a strip's codes are 512 bytes
# in a row, and each lane of a warp takes 16 of them. The plainest kernel gives each strip to a
# warp, which loads, decodes, and multiplies in FP32.

# %%
from common.display.source import source_of
from common.display.tables import Table
from ladder.hopper import layer_figures
from ladder.layer import gemv, portable, portable_tilings

source_of(gemv.multiply_panels, gemv.add_products)

# %%
portable_tilings.gemv(teams=1).verify(1, 20, 272, strict=True)

# %% [markdown]
# A layer of 8192 × 8192 has 512 strips, so each SM gets about four warps. A warp asks for 576
# bytes, and then waits for them.
#
# **Predict.** Suppose that memory, with so little to do, answers in half a microsecond. At what
# rate can 512 such warps read?
#
# At most 512 × 576 bytes in 0.5 µs, or 0.6 TB/s, however fast the memory is. This is *Little's
# law*: the bytes in flight are the bandwidth times the latency. An H100's 3 TB/s needs 1.5 MB in
# flight.
#
# ## Split K among the warps
#
# There are no more strips to hand out, so eight warps now share one, and take its panels in turn.
# At the end they add up through shared memory, in a fixed order, so every run gives the same bits.

# %%
source_of(gemv.multiply, portable.write_sums, portable.read_sums)

# %% [markdown]
# ## Tensor cores, even for one token
#
# With enough warps to wait in turn, their instructions begin to count. Each weight is widened to
# FP32 and multiplied, and so is each value of `x`. One `mma.sync` does all of that for a strip, 16
# values of K and *eight* tokens, and the decode's four registers are already its A fragment. A lone
# token wastes seven eighths of the MMA, which costs nothing, since the tensor cores were idle.
#
# `x` now goes through shared memory, because `ldmatrix` can then hand out its B fragments.

# %%
source_of(portable.multiply_slot)

# %%
kernels = {"GEMV": portable_tilings.gemv(1), "mma.sync": portable_tilings.tiling(8, 1, 1, stages=1)}
rows = [
    [name, *(f"{each.count(m, 16, 2048)['instructions']:,}" for m in (1, 8))]
    for name, each in kernels.items()
]
Table(["Kernel", "1 token", "8 tokens"], rows, "Warp instructions, counted for 16 × 2048 weights.")

# %% [markdown]
# Here are all three, beside cuBLAS on weights that stay in BF16, which has 3.6 times the bytes to
# read.

# %%
layer_figures.times("portable-lessons", "From a plain GEMV to mma.sync", arms=slice(3))

# %% [markdown]
# A GEMV does all of its work again for each token, and an MMA does not. But sixteen tokens still
# take longer than one. [The next notebook](7_at_the_speed_of_memory.ipynb) finds out why.
#
# ## Exercise: a stretch for each warp
#
# Our warps take the panels in turn. Give each one a single stretch of them instead: return its
# first panel, and the one after its last. This attempt is right for K = 8192. The checker tries
# other lengths, and then builds your function into the kernel. `warp` and `panels` are 32-bit
# integers that are known only at run time, so divide with `//`.

# %%
from common.device import dsl
from ladder.layer.exercise import check_stretch


@dsl.jit
def stretch(warp, warps, panels):
    length = panels // warps
    return warp * length, (warp + 1) * length


check_stretch(stretch)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Giving the remainder to the last warp is right, but then the whole CTA waits for that warp.
#
# <details><summary>Hint 2</summary>
#
# Where would warp `w` start if panels could be cut anywhere? Round that down, and not the length.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/layer/6.py](../solutions/layer/6.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [5 At home in torch](5_at_home_in_torch.ipynb) ·
# [The map](../README.md) ·
# [7 At the speed of memory](7_at_the_speed_of_memory.ipynb) →
