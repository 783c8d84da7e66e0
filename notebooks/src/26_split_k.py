# %% [markdown]
# # 26 · Split K
#
# Take 128 tokens and a layer of 8192 × 8192. However we cut C there are too few tiles: at 128 × 128
# there are 64, for 132 SMs. Smaller tiles would decode each value more often. The only dimension
# left to share out is K.
#
# The usual way is to let each CTA add its part into C with atomics. But floating-point addition is
# not associative, so the result would depend on who came first. A second kernel could add the parts
# up, at the price of a workspace and a launch. Hopper has a third way: the CTAs of a *cluster* can
# read each other's shared memory.

# %%
import torch

import ladder
from common.display import diagrams
from common.display.diagrams import Box
from ladder.hopper import figures

step = ladder.load("step26")

diagrams.flow(
    "A cluster of two computes one tile",
    {
        "k0": Box("global memory", 0, "first half of K"),
        "k1": Box("global memory", 1, "second half of K"),
        "r0": Box("accumulators", 0, "rank 0's sums\nfor the whole tile"),
        "r1": Box("accumulators", 1, "rank 1's sums\nfor the whole tile"),
        "s0": Box("shared memory", 0, "rank 0's"),
        "s1": Box("shared memory", 1, "rank 1's"),
        "c0": Box("C", 0, "rank 0 stores the\neven warps' part"),
        "c1": Box("C", 1, "rank 1 stores the\nodd warps' part"),
    },
    [
        ("k0", "r0", "main loop"),
        ("k1", "r1", "main loop"),
        ("r0", "s0", ""),
        ("r1", "s1", ""),
        ("s0", "c0", "add"),
        ("s0", "c1", ""),
        ("s1", "c0", ""),
        ("s1", "c1", ""),
    ],
)

# %% [markdown]
# With so few tokens a pass would be a second launch for a sliver of work, so the main loop is
# [step 20](20_decode_in_the_main_loop.ipynb)'s again, with the operands swapped. It never learns of
# the split: the host hands it a shorter K, and the loader adds an offset. Only the decoder is new,
# in `decoder.py`: it puts four threads on a row, so that a tile may also be 64 or 32 tokens wide.

# %%
step.source("grid", "load_stage")

# %% [markdown]
# Why does `split` hold back a quarter of the SMs? A cluster must sit within one GPC, and GPCs come
# in odd sizes. On our H100 the driver finds room for 66 clusters of two, but for only 30 of four.
# Ask for 32, and the last two make a second wave.
#
# The sums are added in the order of the ranks, in the shared memory that the operands have just
# left. Only the first barrier has to publish anything. The others are relaxed, which saves a fence.

# %%
step.source("store")

# %% [markdown]
# By default `verify` leaves no SM to spare, so we give it twelve.

# %%
step.verify(136, 200, 784, sm_count=12)

# %% [markdown]
# ## The same bits every time
#
# The emulator's seed changes which warp and which CTA gets ahead. Splitting cuts each CTA's work,
# and no seed changes a bit.

# %%
for sms in (1, 2, 6):
    cycles = step.count(128, 128, 1024, sm_count=sms)["tensor_core_cycles"]
    ctas = step.roles.grid.split(tiles=1, stages=8, sm_count=sms)
    print(f"{sms} SMs: a cluster of {ctas}, with {cycles // ctas:,} tensor-core cycles for each")

a, b = ladder.quantize(torch.randn(16, 512)), ladder.quantize(torch.randn(128, 512))
first, *others = (step(a, b, seed=seed, races=False) for seed in range(3))
print("Equal under three seeds:", all(torch.equal(first, other) for other in others))

# %%
figures.bars("thin", up_to="step26")

# %% [markdown]
# At 128 tokens we have passed cuBLAS on ready-made FP16, which must read three and a half times the
# bytes. But one token takes as long as 128, which is a job for
# [step 27](27_a_stage_for_each_warp.ipynb).
#
# ## Exercise: keep what is yours
#
# An owner writes its sums to shared memory, only to read them straight back. Let it keep them.

# %%
from common.device import dsl, named_barrier, thread
from ladder.step25.epilogue import store_transposed
from ladder.step26.exercise import check
from ladder.step26.reduction import add, read_partial_sums, write_partial_sums


@dsl.jit
def store(cta, warp, tile, slabs, scale):
    split = thread.cluster_size()
    owns = dsl.Uint32(warp) % dsl.Uint32(split) == cta.rank
    if split > 1:
        named_barrier.sync(1, 8)
        write_partial_sums(cta, slabs)
        thread.sync_cluster()
        if owns:
            slabs = read_partial_sums(cta, 0)
            for rank in range(1, split):
                slabs = add(slabs, read_partial_sums(cta, rank))
    if owns:
        store_transposed(cta, warp, tile, slabs, scale)
    if split > 1:
        thread.meet_cluster()


check(store)

# %% [markdown]
# Is the result still the same in every run? [solutions/26.py](solutions/26.py) says why.
