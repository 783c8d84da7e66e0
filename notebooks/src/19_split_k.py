# %% [markdown]
# # 19 · Split K
#
# [Step 18](18_a_narrow_tile.ipynb) launches one CTA for each 128 rows of weights. A layer with 2048
# rows gets 16 CTAs, and the other 154 SMs of an RTX 5090 stand idle. The tile cannot usefully get
# smaller, so the only dimension left to share out is K. This is *split-K*: several CTAs compute the
# same tile, each over its own stretch of K, and their sums are added.
#
# Atomic additions into C would be the easy way. But floating-point addition is not associative, so
# the result would depend on which CTA came first, and a model could answer one prompt in two ways.
# So the CTAs form a *cluster*, whose members can read each other's shared memory, and they add in a
# fixed order. [Step 26](26_split_k.ipynb) does the same on Hopper. This step has never run on an
# SM120.

# %%
import torch

import ladder
from common.display import stretches
from common.display.source import source_of
from common.display.style import UNITS
from ladder import show
from ladder.thin import evidence
from ladder.thin.split import SplitK

before, step = ladder.load("step18"), ladder.load("step19")

stretches.draw(
    "Who reads one tile's weights, at K = 14336",
    {
        "step18": stretches.tiled(14336, 14336, "one CTA", UNITS["loads"]),
        "step19": stretches.tiled(14336, 1792, "rank {}", UNITS["loads"]),
    },
    "K",
    ticks=range(0, 14337, 1792),
)

# %% [markdown]
# ## Dividing K
#
# The main loop never learns of the split. The host hands it a shorter K, and the loader adds an
# offset that depends on the CTA's *rank*, which is its number within the cluster.

# %%
source_of(step.roles.load_stage)

# %% [markdown]
# A split seldom divides the SMs evenly. With 64 tiles, a split in two leaves 42 of the 170 SMs
# idle, and a split in three leaves 22 CTAs for a second wave. So up to 32 tokens this step halves
# its ring, and two CTAs then fit on an SM. Any grid from 170 to nearly 340 CTAs gives every SM
# work, and all of it runs at once.

# %%
source_of(SplitK.choose)

# %%
shapes = [(16, 2048, 14336), (16, 5120, 17408), (16, 8192, 8192), (16, 14336, 4096)]
evidence.grids([before, step], shapes, sm_count=170)

# %% [markdown]
# ## Adding up
#
# Step 18 already leaves its sums in shared memory, a token to a row. Now the cluster meets, and
# each token has one *owner*, a warp that reads that row from every rank and stores the total.

# %%
step.diff("store")

# %%
step.verify()

# %% [markdown]
# **Predict.** Three CTAs share the tile below. Do they load more bytes than one would? And can the
# emulator's seed, which changes who gets ahead, change a bit of C?

# %%
tokens, rows, k = shape = (32, 128, 3072)
print(f"The operands hold {(tokens + rows) * k * 9 // 16:,} bytes.")
for each in (before, step):
    ctas, loaded = evidence.sms_at_work(each, shape, 170), each.count(*shape)["tma_load_bytes"]
    print(f"{each.name} loads {loaded:,}, on {ctas} of the SMs.")

generator = torch.Generator().manual_seed(0)
a, b = (ladder.quantize(torch.randn(size, k, generator=generator)) for size in (tokens, rows))
first, *others = (step(a, b, seed=seed, races=False) for seed in range(3))
print("Equal under three seeds:", all(torch.equal(first, other) for other in others))

# %% [markdown]
# The stretches do not overlap, so each weight is read once. An owner adds in the order of the
# ranks, whoever finished first. Another split does add in another order, so two kinds of GPU may
# differ in the last bit.
#
# ## How fast?

# %%
show.bounds(before, step, gpu="RTX 5090")

# %%
show.throughput(step)

# %% [markdown]
# Splitting is not free. Our model charges about 2 µs for the adding up, which it has learnt from
# step 26 on an H100. At 32 × 5120 × 5120, step 18's 40 CTAs already keep the memory busy, so the
# split only loses. The author of [imp](https://github.com/kekzl/imp) measured the same at that
# shape. `ladder.gemm` weighs this for you, and `ladder.best_step` says what it chose:

# %%
for shape in [(32, 5120, 5120), (16, 2048, 14336), (128, 8192, 8192), (4096, 8192, 8192)]:
    print(shape, ladder.best_step(shape, "RTX 5090").name)

# %% [markdown]
# ## Exercise: find the race
#
# This store looks complete, and on a GPU it would often give the right result. Run it, read what
# the emulator says, and mend it.

# %%
from common.device import dsl, thread
from ladder.step19.exercise import check
from ladder.thin.kernel import real_tokens, store_row
from ladder.thin.split import add_up


@dsl.jit
def store(cta, tile, scale):
    split, warp = thread.cluster_size(), thread.index() // 32
    thread.sync_cluster()
    owners = cta.roles.geometry.warps * split
    for token in range(warp * split + cta.rank, real_tokens(cta, tile), owners):
        store_row(cta, tile, token, add_up(cta, token, split), scale)


check(store)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# One CTA may finish its tokens long before another. What happens to its shared memory then?
#
# <details><summary>Hint 2</summary>
#
# The cluster must meet a second time. `thread.meet_cluster()` is the cheaper barrier, for threads
# that have no stores to publish.
#
# <details><summary>Hint 3</summary>
#
# Compare yours with [solutions/19.py](solutions/19.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [18 A narrow tile](18_a_narrow_tile.ipynb) · [The map](README.md) ·
# [20 Decode in the main loop](20_decode_in_the_main_loop.ipynb) →
