# %% [markdown]
# # Experts 3 · Light and heavy experts
#
# So far every tile has had 64 rows. But an expert's load runs from one row to thousands, and a real
# router is skewed, so light and heavy experts meet in one launch.

# %%
import torch

from common.display.source import source_of
from common.display.tables import Table
from ladder.experts import block, choice, grouped, reference, rungs, unsorted
from ladder.hopper import experts_figures
from ladder.running.execution import Options


def counts(tokens, skew):
    index = reference.random_call(tokens, (256, 8, 1), skew=skew).index
    return index.flatten().bincount(minlength=256).tolist()


experts_figures.loads(
    {
        f"{tokens} tokens, {kind}": counts(tokens, skew)
        for tokens in (16, 1024, 8192)
        for kind, skew in (("uniform", 0), ("skewed", 1))
    }
)

# %% [markdown]
# ## Rung 6: tiles that suit
#
# A tile that is too wide multiplies padding. One that is too narrow makes a heavy expert's weights
# be decoded again for each of its tiles.
#
# The weights are the MMA's A, so a tile's rows are its N, which can be any multiple of 8 up to 256.
# But N is part of the instruction. So the kernel holds a copy of the main loop for each width, and
# each tile branches to its own.

# %%
source_of(grouped.consume, grouped.multiply)

# %% [markdown]
# The widest tile still sets the registers and the shared memory. The host knows the mean load, if
# nothing else, and picks a build by it.

# %%
rows = [
    [f"{most:g}", each.tokens, each.box, 64 * each.consumers, each.ctas_an_sm]
    for most, each in choice.HOPPER.items()
]
Table(["Mean rows, up to", "Most rows", "In steps of", "Features", "CTAs on an SM"], rows)

# %% [markdown]
# Here are 4 tokens that each take 2 of 3 experts, by the last rung's tiles and by the lightest
# build.

# %%
experts, call = reference.random_weights(3, 64, 32), reference.random_call(4, (3, 2, 64))
methods = {"64 rows": rungs.ONE_TILE, "suited": choice.best_tiles(8, 3)}
runs = {name: block.run(m, call, experts, Options(races=False)) for name, m in methods.items()}
assert torch.equal(runs["64 rows"][0], runs["suited"][0])
rows = [[name, f"{counted['mma_macs']:,}"] for name, (_, _, counted) in runs.items()]
Table(["Tiles", "Multiply-adds on the tensor cores"], rows, "Counted. The results are bit-equal.")

# %% [markdown]
# **Predict.** With 128 tokens an expert has about 4 rows, so the tensor cores now do an eighth of
# the work. Will the block be eight times as fast?

# %%
experts_figures.rungs(6)

# %% [markdown]
# No. It must still read every busy expert's weights, which takes 150 µs at 3 TB/s, and it is now
# within about a tenth of that. Heavy experts gain too, since a wide tile decodes a weight once for
# 192 rows.
#
# This rung has one more small change. The second GEMM's weights do not depend on the first GEMM, so
# its loader starts on them without waiting for that launch to end.
#
# ## Rung 7: for a few tokens, do not sort
#
# One token's eight experts are all different, so sorting brings nothing together. Its weights can
# be read in 5 µs, and each of our four launches costs a good part of that. So there is a second
# method, with two launches. Every assignment reads its expert for itself, straight into registers,
# and in the second launch a CTA runs through all of a token's experts. Its sum over K is then the
# weighted sum too.

# %%
source_of(unsorted.unsorted)

# %%
experts_figures.rungs(7)

# %% [markdown]
# ## A rung that does not pay
#
# With thousands of tokens the first GEMM is bound by arithmetic, and the gather's many small copies
# share the SM with it. Rung 3 beat only torch's copy. A kernel of our own reads each token just
# once, and leaves the GEMM its TMA. `rungs.Copied` does that.
#
# **Predict.** The larger the weights, the less one pass over the rows should matter. Does copying
# win for Qwen3-235B, whose experts are six times as large?

# %%
experts_figures.trials()

# %% [markdown]
# It loses by less, but it loses, so every build gathers. The tile's shape matters less than the
# choice between gathering and copying. 192 rows by 192 features take three warpgroups and load a
# quarter fewer bytes for each product, and are no faster here. We keep them because they did better
# in our tuning with skewed routing and fewer tokens.
#
# ## On other models
#
# The last rung is `ladder.nn.Experts`, which [has a page of its own](../../docs/experts.md). The
# builds were chosen on the two Qwens. The other three models' sizes played no part in that.

# %%
experts_figures.against_humming()

# %% [markdown]
# ## Exercise: cut a heavy expert
#
# Say that a tile may have 32 to 256 rows, in steps of 32. For 1024 of K, a warpgroup takes an
# estimated `max(1.39 + 0.0116 · rows, 0.226 + 0.0184 · rows)` µs, since the decode bounds a narrow
# tile and the tensor cores a wide one. This function fills tiles one after another. Find a cut that
# is faster.

# %%
from ladder.experts.exercise import check_cut


def cut(rows):
    whole, rest = divmod(-(-rows // 32), 8)
    return [256] * whole + [32 * rest] * (rest > 0)


check_cut(cut)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Plot the time for each row against the width. Which widths waste the tensor cores?
#
# <details><summary>Hint 2</summary>
#
# Keep the number of tiles, and even them out, as the routing kernel does. Ours is
# [solutions/experts/3.py](../solutions/experts/3.py).
#
# </details>
# </details>
#
# ---
#
# ← [2 Gather, gate and add up](2_gather_gate_and_add_up.ipynb) ·
# [The map](../README.md)
