# %% [markdown]
# # Experts 1 · One launch for all the experts
#
# Most models that are published in NVFP4 are *mixtures of experts*. In place of one large MLP, a
# layer has a hundred or more small ones, the experts. A router picks a few of them for each token,
# and gives each a weight. The token's result is the weighted sum of theirs:
#
#     y[t] = Σⱼ weight[t, j] · down_e(silu(gate_e(x[t])) · up_e(x[t])),   where e = index[t, j]
#
# We call one token's choice of one expert an *assignment*. These three notebooks make the block
# fast, one rung at a time, from the parts of [the layer](../layer/1_sixteen_bit_activations.ipynb).
# They time it on an H100 at Qwen3.6-35B's sizes: 256 experts, of which a token takes 8, with a
# hidden size of 2048 and an intermediate size of 512.
#
# ## Rung 1: a launch for each expert
#
# Each expert is two linear layers, so we could sort the assignments by expert and call
# `ladder.linear` in a loop.

# %%
import torch

from common.display.source import source_of
from common.runtime.launch import Plan
from common.runtime.targets import SM90
from ladder.experts import grouped, reference, routing, rungs
from ladder.hopper import experts_figures
from ladder.running import execution

source_of(rungs.a_launch_each)

# %% [markdown]
# This has two faults. The host must read the routing to know each launch's size, so it waits for
# the GPU at every layer, and no CUDA graph can serve two routings. We leave that out of its time,
# which flatters it. And every launch is tiny: an expert's weights are 1.8 MB, which an H100 reads
# in 0.6 µs.
#
# **Predict.** With 128 tokens nearly all of the 256 experts are busy. Reading their weights takes
# 150 µs. How long do 500 launches take?

# %%
experts_figures.rungs(1)

# %% [markdown]
# Humming is a library of quantised kernels. Its bars are its two GEMMs alone, with the routing done
# beforehand, and ours are always the whole block.
#
# ## Rung 2: one launch that finds its expert
#
# A *grouped GEMM* does all the experts' products in one launch. The assignments are sorted into
# rows, so that each expert's are together, and cut into tiles. A table says which expert and rows
# each tile has. If a kernel writes that table, the host need never see the routing.
#
# Here is the real routing kernel, in the emulator, with 14 tokens that each take 2 of 5 experts.

# %%
index = reference.random_call(14, (5, 2, 16), skew=1.5).index
launch, tables = routing.launch(index, experts=5, tile_rows=8, box_rows=4, target=SM90)
execution.run(Plan("route", SM90, index.device, [launch]))
experts_figures.sorted_rows(tables, box=4)

# %% [markdown]
# TMA copies boxes of a fixed size, so each expert's rows are padded to whole boxes. A store can
# then never spill into the next expert's rows.
#
# The kernel is a counting sort. It counts each expert's assignments, adds up the counts to find
# where each expert starts, and hands out the rows with an atomic counter. Every CTA repeats the
# counting, so that none has to wait for another.

# %%
source_of(routing.route)

# %% [markdown]
# The atomics may order an expert's rows differently in each run. That changes no bit of the result,
# because no sum ever runs across rows.
#
# The GEMM is persistent, with the layer's ring of stages and its decode. All that is new is where a
# tile comes from: piece number `turn` is one entry of the table, by one block of 128 features. The
# weights' tensor map has a fourth dimension, which is the expert.

# %%
source_of(routing.request_work, routing.receive_work, grouped.load_sorted, grouped.load_weights)

# %% [markdown]
# torch does the rest for now: it copies the tokens into their sorted rows, applies the gate, and
# adds up. The emulator checks the whole block against FP64, and shows the worst token's relative
# error.

# %%
experts, call = reference.random_weights(3, 64, 32), reference.random_call(4, (3, 2, 64))
error = reference.worst_error(rungs.grouped(call, experts)(), reference.reference(call, experts))
assert error < 3 * torch.finfo(torch.bfloat16).eps
print(f"{error:.2%}")

# %%
experts_figures.rungs(2)

# %% [markdown]
# One launch is about four times as fast from 16 to 1024 tokens, and the host no longer waits. But
# the block still takes about twice as long as Humming's GEMMs.
#
# ## Exercise: room for any routing
#
# The host must size the table without seeing the routing. This bound is safe, but for one token it
# is 256 tiles where 8 will do. Find the exact one: the most tiles that any routing can need.

# %%
from ladder.experts.exercise import check_bound


def most_tiles(assignments, experts, tile_rows):
    return assignments // tile_rows + experts


check_bound(most_tiles)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Route the assignments one at a time, and try to start as many tiles as you can. What does an
# expert's first tile cost you, and what does its second?
#
# <details><summary>Hint 2</summary>
#
# Ours is [solutions/experts/1.py](../solutions/experts/1.py).
#
# </details>
# </details>
#
# ---
#
# ← [The layer](../layer/1_sixteen_bit_activations.ipynb) ·
# [The map](../README.md) ·
# [2 Gather, gate and add up](2_gather_gate_and_add_up.ipynb) →
