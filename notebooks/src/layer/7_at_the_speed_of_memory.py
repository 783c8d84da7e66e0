# %% [markdown]
# # Layer 7 · At the speed of memory
#
# [The last notebook](6_from_a_plain_gemv.ipynb) ended with a kernel of `mma.sync` that any GPU from
# an A100 on can run. Three more changes make it the one that `ladder.linear` uses. The plot is
# timed on your own GPU if you have one.
#
# ## Share each fragment of x
#
# A CTA reads its own strip of the weights, and all of `x`. That comes from the L2 and not from
# memory, but it is not free.
#
# **Predict.** With 16 tokens and one strip, how many bytes of `x` does a CTA load for each byte of
# the weights?

# %%
import torch

import ladder
from common.display.source import source_of
from common.display.tables import Table
from ladder.hopper import layer_figures
from ladder.layer import portable, portable_tilings

rows = []
for strips in (1, 2, 3, 4):
    tiling = portable_tilings.tiling(tokens=16, strips=strips, teams=8)
    x_bytes, weight_bytes = 2 * 16, tiling.roles.geometry.features * 9 / 16
    rows.append([strips, f"{x_bytes / weight_bytes:.1f}", tiling.tiles(16, 8192)[0]])
Table(["Strips a warp", "Bytes of x for each", "CTAs"], rows, "Counted for 16 tokens and N = 8192.")

# %% [markdown]
# Most of the traffic was `x`. A warp that takes several strips uses each fragment of `x` for all of
# them. The price is fewer CTAs, so the best number depends on N and on your GPU's SMs, and
# `portable_tilings.best_tiling` chooses it for each shape.
#
# ## Keep copies in flight
#
# A warp still asks for a panel, waits, and then multiplies while nothing of its own is on the way.
# `cp.async` copies 16 bytes from global to shared memory without holding a register or stopping the
# thread. So a warp can keep a *ring* of slots, and fill the next two while it multiplies one.
#
# This ring needs no mbarrier. A thread closes its copies into a group with `commit_group`, and
# `wait_group 2` waits until only its newest two groups are unfinished. That says nothing of the
# other lanes' copies, so a barrier follows. Here a *team* is one warp; with many tokens, it is
# several warps that share their slots of `x`.

# %%
source_of(portable.multiply, portable.Copies)

# %% [markdown]
# Past the last token and the end of K, `cp.async` writes zeros and reads nothing, so any shape
# works. We verify the A100's build on a ragged one, with the race checks at their strictest.

# %%
portable_tilings.tiling(16, 2, 8).variant("A100").verify(13, 38, 1552, on="emulator", strict=True)

# %% [markdown]
# ## Start before the last layer ends
#
# Memory idles from one kernel's last load to the next one's first. From sm_90 on, a *programmatic
# dependent launch* (PDL) closes that gap, as in [notebook 2](2_fill_the_gpu.ipynb): the next
# layer's CTAs start early, and ask the L2 for their first weights. Older GPUs get a build without
# those lines, and their plot lacks the last of our bars.

# %%
source_of(portable.linear)

# %%
layer_figures.times("portable-lessons", "From mma.sync to the speed of memory", arms=slice(2, None))

# %% [markdown]
# Two strips help only where there is much of `x`, and the ring helps everywhere. The gap between
# launches is about a microsecond, which is all that an early start can gain, and it can also
# lose: CTAs that start early go wherever there is room, and the busiest SM sets the time. So the
# launch asks for enough shared memory to keep an SM from taking more than its share.
#
# The weights are 37.7 MB. Divide that by the best of our times, and compare it with your GPU's
# bandwidth: 3.35 TB/s for an H100, and 1.0 for an RTX 4090.
#
# `portable=True` asks for this kernel on any GPU, and in the emulator.
# [The layer's page](../../docs/layer.md) has its times on real models' layers.

# %%
weight = ladder.quantize(torch.randn(40, 256))
ladder.linear(torch.randn(3, 256).bfloat16(), weight, portable=True).shape

# %% [markdown]
# ## Exercise: fit an RTX 4090
#
# Choose the sizes for 16 tokens and 4096 × 4096 weights on an RTX 4090. Every one of its 128 SMs
# needs a CTA, no weight may be decoded twice, and `x` must cost under two bytes for each of the
# weights. Keep 12 KB of weights in flight in a CTA while it multiplies, in at most 48 KB of shared
# memory, so that two CTAs can share an SM.

# %%
from ladder.layer.exercise import check_portable_tiling

check_portable_tiling(portable_tilings.tiling(tokens=16, strips=4, teams=8, stages=2))

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The first three conditions fix the tokens and the strips. A slot then holds 128 bytes for each
# token and 576 for each strip. How many slots fit?
#
# <details><summary>Hint 2</summary>
#
# A CTA has `teams × stages` slots, and each team is multiplying one of its own. Only the rest are
# in flight.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/layer/7.py](../solutions/layer/7.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [6 From a plain GEMV](6_from_a_plain_gemv.ipynb) ·
# [The map](../README.md) ·
# [Your own weights](../guides/own_weights.ipynb) →
