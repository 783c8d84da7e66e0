# %% [markdown]
# # Basics 7 · Block scales
#
# Real NVFP4 data has a different scale for each 16 values, and the MMA applies them itself. It
# reads them from TMEM, so they make two journeys: by TMA to shared memory, and from there to TMEM
# by
#
# ```
# tcgen05.cp.cta_group::1.32x128b.warpx4 [tmem], descriptor;
# ```
#
# ## The atom
#
# One MMA covers K = 64, which is 4 scales for each of 128 rows. Those **512 bytes are an *atom***.
# One `tcgen05.cp` copies one atom, as 32 rows of 16 bytes, to **4 columns** of TMEM. Start each
# atom at a multiple of 4. The four scales of row `r` are one word, which ends up in lane `r % 32`
# of column `r // 32`. `warpx4` repeats the 32 lanes in each quarter of TMEM.

# %%
import torch

import ladder
from common.device import dsl, mbarrier, tcgen05, thread, tma
from common.display import diagrams
from ladder import basics
from ladder.basics.given import allocate_tmem, free_tmem, write_result

# %%
lanes = [0, 1, 2, 31]
diagrams.grid(
    "One atom: whose scales lie where, in global memory, shared memory and TMEM alike",
    [[byte // 4 for byte in range(16)]] * len(lanes),
    [[f"row {32 * (byte // 4) + lane}\nscale {byte % 4}" for byte in range(16)] for lane in lanes],
    across="byte (four to a column of TMEM)",
    columns=[str(byte) for byte in range(16)],
    rows=[f"lane {lane}" for lane in lanes],
    height=2.9,
)

# %% [markdown]
# ## A map with four dimensions
#
# Nobody wants to shuffle scales inside a GEMM, so they are stored in atoms beforehand, in the
# layout that cuBLAS uses too. `repacked_scales()` gives it, as bytes of shape [blocks of 128 rows,
# atoms along K, 512]:

# %%
a = ladder.quantize(torch.randn(256, 1024))
a.repacked_scales().shape

# %% [markdown]
# A box of whole atoms would have a side of 512, and **no side of a box may exceed 256**. So view
# each atom as 4 × 128 bytes, which makes four dimensions: [blocks, atoms, 4, 128]. The map has no
# swizzle. As ever, a load's coordinates go the other way round: `(0, 0, atom, block)`.
#
# ## K = 256, in four MMAs
#
# The tiles now have rows of 128 bytes, with the 128-byte swizzle, which is the descriptors'
# default. MMA number `i` starts `32 * i` bytes into each row, and needs atom `i` of A's scales and
# atom `i` of B's. Only the first overwrites D.
#
# - `tcgen05.operand_descriptor(address, offset)` names a tile, from `offset` bytes into each row.
# - `tcgen05.scale_descriptor(address, offset)` names the atom at `address + offset`, in bytes.
# - `tcgen05.copy_scales(tmem, descriptor, cta_group=1)` starts copying an atom to the 4 columns at
#   `tmem`.
#
# Both offsets must be constants, so loop over the four MMAs with `dsl.range_constexpr`.
#
# An MMA needs no wait after the copies that its own thread has issued, since the hardware keeps
# that order.
#
# ## Puzzle: a scaled product
#
# Write `scale_map`, for a box of one block of rows and four atoms. Load the scales along with the
# codes. Then copy the eight atoms to TMEM, and issue the four MMAs. The sums take columns 0 to 127,
# and the rest of the 256 are yours.

# %%
CODE_BYTES, SCALE_BYTES = 128 * 128, 4 * 512
SHARED = {"a": CODE_BYTES, "b": CODE_BYTES, "a_scales": SCALE_BYTES, "b_scales": SCALE_BYTES}
Map = ladder.TensorMap


@ladder.kernel(threads=128, shared={**SHARED, "landed": 8, "done": 8, "tmem_address": 4})
def scaled(shared, a: Map, b: Map, a_scales: Map, b_scales: Map, c: torch.Tensor):
    if thread.index() == 0:
        mbarrier.init(shared.landed, 1)
        mbarrier.init(shared.done, 1)
        mbarrier.fence_inits()
    tmem = allocate_tmem(shared.tmem_address, 256)

    if thread.index() == 0:
        # Your code: load both operands' scales too, and announce their bytes.
        mbarrier.arrive_expecting(shared.landed, 2 * CODE_BYTES)
        tma.load(shared.a, a, (0, 0), shared.landed)
        tma.load(shared.b, b, (0, 0), shared.landed)
        mbarrier.wait(shared.landed, 0)
        tcgen05.fence_after_wait()

        # Your code: four times, copy an atom of A's scales and one of B's, and issue an MMA.

        tcgen05.commit(shared.done, cta_group=1)
    mbarrier.wait(shared.done, 0)
    write_result(tmem, c)
    free_tmem(tmem, 256)


def code_map(operand):
    return ladder.TensorMap(operand.codes, box=(128, 128), swizzle=128)


def scale_map(operand):
    atoms = operand.repacked_scales()
    return ladder.TensorMap(atoms, box=(1, 1, 16))  # Your code: four dimensions, and the right box.


def launch(a, b, c):
    scaled(code_map(a), code_map(b), scale_map(a), scale_map(b), c)


verdict = basics.check_scales(launch)
verdict

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The tensor is `atoms.view(*atoms.shape[:2], 4, 128)`, and the box is `(1, 4, 4, 128)`. Both loads
# are at `(0, 0, 0, 0)`, and each adds `SCALE_BYTES` to the barrier's count.
#
# <details><summary>Hint 2</summary>
#
# Give each atom four columns of its own. For example, A's atom `i` goes to `tmem + 128 + 4 * i`,
# and B's to `tmem + 144 + 4 * i`.
#
# <details><summary>Hint 3</summary>
#
# In `for i in dsl.range_constexpr(4)`, the atoms are `512 * i` bytes into their buffers, and the
# codes are `32 * i` bytes into their rows. Pass the MMA the two columns that you have just filled,
# and `accumulate=i > 0`.
#
# </details></details></details>
#
# A solution is in [solutions/basics/07.py](../solutions/basics/07.py).

# %% [markdown]
# ## Look inside
#
# Once it is solved, this draws your TMEM, with the scales beside the sums.

# %%
a, b = (ladder.quantize(torch.randn(128, 256)) for _ in range(2))
ladder.inspect(launch, a, b, torch.zeros(128, 128)).draw_tmem() if verdict else None

# %% [markdown]
# ---
#
# ← [One MMA](06_mma.ipynb) ·
# [The map](../README.md) ·
# [A loop over K](08_k_loop.ipynb) →
