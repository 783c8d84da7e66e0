# %% [markdown]
# # Experts 2 · Gather, gate and add up
#
# [The last notebook](1_one_launch.ipynb) left three jobs to torch. Each is a pass through memory,
# and does next to no arithmetic. With 8192 tokens there are 65,536 rows, so a pass over rows of
# 2048 values moves 268 MB, which takes an H100 90 µs. This notebook removes the passes one by one.
#
# ## Rung 3: gather the rows as they are loaded
#
# torch writes eight copies of every token, only for the GEMM to read them. The GEMM could read the
# token itself, but Hopper's TMA copies only boxes of neighbouring rows. The older `cp.async` lets
# each lane copy 16 bytes from an address of its own. So eight lanes take 128 bytes of a token, and
# put them where TMA's swizzle would have. The main loop cannot tell the difference.

# %%
import torch

from common.display.source import source_of
from ladder.experts import block, epilogue, grouped, reference, rungs, weighted_sum
from ladder.hopper import experts_figures
from ladder.running.execution import Options

source_of(grouped.gather_box, grouped.load_gathered)

# %% [markdown]
# `wgmma` reads shared memory by another path than `cp.async` writes it, so a loader must wait for
# its copies and then fence, before it says that the stage is ready. A lone warp would have only one
# stage in flight. Several warps therefore take the stages in turn.
#
# **Predict.** One TMA instruction has become 16 copies by each lane of a warp. Is that worth a pass
# over memory? Is it for one token?

# %%
experts_figures.rungs(3)

# %% [markdown]
# It pays at every size, by about a tenth.
#
# ## Rung 4: the gate in the epilogue
#
# The first GEMM writes every row's gate and `up`, and torch reads them back to make
# `silu(gate) · up`. The epilogue could do that in registers, if one thread held both.
#
# In an MMA's result a thread holds two rows of the weights, 8 apart. The order of the weights' rows
# is ours to choose, so we interleave them once, when the experts are packed.

# %%
experts_figures.interleaving()

# %%
source_of(grouped.stage, epilogue.outputs, epilogue.gate)

# %% [markdown]
# No lane has to ask another for anything, and the GEMM stores half as much.

# %%
experts_figures.rungs(4)

# %% [markdown]
# ## Rung 5: the weighted sum
#
# The second GEMM could add its rows straight into the result with atomics. But floating-point sums
# depend on their order, so two runs would differ. We keep a last kernel instead, in which a token
# looks up its rows and adds them in FP32, always in the same order. It reads them once, where torch
# first copied them into the tokens' order.

# %%
source_of(weighted_sum.add_rows)

# %% [markdown]
# The block is now four launches, and torch has no part in it. Each launch may start while the last
# one still runs, which is programmatic dependent launch (PDL). In strict mode the emulator checks
# that none of them touches memory too soon. Token 0 has an index out of range, which must show as
# NaN in that token alone.

# %%
experts, call = reference.random_weights(3, 64, 32), reference.random_call(4, (3, 2, 64))
call.index[0, 0] = 99
y, plan, _ = block.run(rungs.ONE_TILE, call, experts, Options(strict=True))
error = reference.worst_error(y, reference.reference(call, experts))
assert error < torch.finfo(torch.bfloat16).eps
print("Launches:", *(launch.kernel.name for launch in plan.launches))
print(f"Tokens with a NaN: {y.isnan().any(dim=1).tolist()}. The others are within {error:.2%}.")

# %%
experts_figures.rungs(5)

# %% [markdown]
# It saves a quarter of the time with many tokens. We are now ahead of Humming with 1024 tokens, and
# behind it elsewhere. No pass is left to remove, so the next notebook turns to the tiles.
#
# ## Exercise: put a gate beside its `up`
#
# A checkpoint has all of the gate's rows first, and then all of `up`'s. `order` lists the stored
# rows in the order in which the kernel is to get them. This one makes each pair neighbours, which
# is not what the MMA needs. Mend it.

# %%
from ladder.experts.exercise import check_order


def order(features):
    return torch.arange(2 * features).view(2, -1).T.flatten()


check_order(order)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A warp's strip has 16 rows. Its first 8 must be gates, and its last 8 the `up`s of the same
# features.
#
# <details><summary>Hint 2</summary>
#
# Ours is [solutions/experts/2.py](../solutions/experts/2.py).
#
# </details>
# </details>
#
# ---
#
# ← [1 One launch for all the experts](1_one_launch.ipynb) ·
# [The map](../README.md) ·
# [3 Light and heavy experts](3_light_and_heavy.ipynb) →
