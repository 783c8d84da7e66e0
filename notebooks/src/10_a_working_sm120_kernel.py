# %% [markdown]
# # 10 · A working SM120 kernel
#
# The Blackwell in an RTX PRO 6000, an RTX 50 card or a DGX Spark is not the one in the data centre.
# It has TMA and FP4 tensor cores, but no tensor memory and no MMA that reads shared memory for
# itself. Warps do the multiplying, from their own registers, with `mma.sync`. So the question of
# this ladder is how to keep eight warps' registers full without ever making them wait.
#
# Steps 10 to 17 follow the eight versions in Colfax Research's *Optimizing an NVFP4 Blockscaled
# GEMM on RTX PRO 6000*, in our own code. **None has run on an SM120 GPU yet.** They run in our CPU
# emulator, and steps 10 to 16 have run on an H100 with their one FP4 instruction done in software.
# [The format](guides/format.ipynb) explains codes and block scales.

# %%
import numpy as np

import ladder
from common.display import diagrams
from ladder import show
from ladder.step10 import sass
from ladder.testing import count_sass

step = ladder.load("step10")
geometry = step.roles.geometry
step

# %% [markdown]
# ## One instruction
#
# An MMA multiplies 16 rows of A by 8 rows of B over 64 values of K. No lane sees a whole row. A
# *quad* of four neighbouring lanes shares each, and every lane holds a *fragment*: a few 32-bit
# words, of eight codes each. B is laid out like the upper half of this picture.

# %%
row, word = np.indices((16, 8))
lane, register = row % 8 * 4 + word % 4, row // 8 + word // 4 * 2
diagrams.grid(
    "A's fragment: which lane holds each word, coloured by its register",
    register,
    np.char.add("lane ", lane.astype(str)),
    across="word: eight values along K",
    down="row",
    height=4.4,
)

# %% [markdown]
# Those 64 values are four blocks, so a row has four scales, and they fill one word. The MMA takes
# that word from just one lane of the row's quad, and ignores what the others offer.

# %%
quad, place = np.divmod(np.arange(32), 4)
rows = np.array([np.where(place < 2, quad + 8 * place, -1), np.where(place < 1, quad, -1)])
diagrams.grid(
    "The row whose four scales each lane supplies",
    rows // 8,
    np.where(rows < 0, "", rows),
    across="lane",
    rows=["of A", "of B"],
    height=1.7,
)

# %% [markdown]
# ## One tile
#
# A CTA computes 128 × 128 values of C. Its eight MMA warps stand four down and two across, so
# together they cover a *band* of 64 rows and a *stripe* of 32 columns. That pattern repeats. Each
# warp ends up with 2 × 8 MMAs, so it uses a fragment of A eight times and one of B twice.

# %%
down, across = np.indices((8, 8))
warp = down % 4 * 2 + across % 2
diagrams.grid(
    "The warp that owns each 16 × 16 patch of the tile. Warp 0's are coloured",
    np.where(warp == 0, 0, -1),
    warp,
    across="patch across: two to a stripe",
    down="patch down: four to a band",
    height=3.2,
)

# %% [markdown]
# `ldmatrix` was made for 16-bit matrices, but it only moves bits: it deals each 16-byte row out to
# a quad, one word a lane. That is exactly the first picture, so one instruction reads a whole
# fragment of A, or two of B. Scales come by ordinary loads.

# %%
step.source("read")

# %% [markdown]
# ## Nine warps at work
#
# A ninth warp does nothing but start TMA loads, 128 values of K at a time, into a ring of four
# stages. This SM has only 99 KB to offer a CTA, and the rest goes to three buffers through which
# finished pieces of C leave.

# %%
show.shared_memory(step)

# %% [markdown]
# The MMA warps hold 64 sums and *two* sets of fragments: they ask for the next set before they
# multiply the current one, even across the border between two stages. `setmaxnreg` pays for that
# by moving registers from the load warp. It acts on groups of four warps, which is why three more
# are launched only to give theirs up.

# %%
step.source("multiply")

# %%
step.verify()

# %% [markdown]
# ## What ptxas made of it
#
# Every instruction that is not an MMA takes a slot in which one could have been issued, so count
# them. Our tests hold this loop against FlashInfer's for the same tile: it has the same MMAs and
# loads, and fewer instructions in all.

# %%
loop = sass.main_loop(step.sass)
print(f"One stage of the main loop, {loop.total()} instructions:")
for opcode, count in loop.most_common():
    if opcode.startswith(("OMMA", "LDS", "SYNCS")):
        print(f"{count:4} {opcode}")

print(f"Around it, with {geometry.helper_registers} and {geometry.mma_registers} registers:")
elsewhere = {"USETMAXREG": "setmaxnreg", "UTMALDG": "TMA load", "STSM": "stmatrix"}
for opcode, meaning in {**elsewhere, "UTMASTG": "TMA store"}.items():
    print(f"{count_sass(step, opcode):4} {opcode} ({meaning})")

# %% [markdown]
# ## How fast?
#
# With an SM120 GPU, this cell measures the kernel beside cuBLASLt. Without one it draws the few
# figures that Colfax printed, and two limits that follow from our kernel's own counts. Both limits
# bite: at 2k the last wave of tiles leaves SMs idle, and from 16k on DRAM cannot keep up.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: be your own ldmatrix
#
# Read A's four words with plain loads, going by the first picture. `codes` is the address of the
# stage, `row` the first of the warp's 16 rows, and `k` is 0 or 64. TMA has swizzled the stage:
# `memory.swizzled(r, chunk, geometry.code_row_bytes)` is the offset of row `r`'s 16-byte `chunk`.
# You will also want `memory.load_shared(address)` and `thread.lane()`.

# %%
from ladder.step10 import fragments
from ladder.step10.exercise import check


def a_codes(geometry, codes, row, k):
    return fragments.a_codes(geometry, codes, row, k)  # Return a list of four loads instead.


check(a_codes)

# %% [markdown]
# Compare yours with [solutions/10.py](solutions/10.py).
