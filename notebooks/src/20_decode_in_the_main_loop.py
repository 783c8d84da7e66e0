# %% [markdown]
# # 20 · NVFP4 on Hopper: decode in the main loop
#
# An H100 has no FP4 tensor cores. It can still multiply NVFP4 matrices without losing a bit,
# because a code times its block scale has only six significant bits, and FP16 has eleven. Someone
# just has to turn the one into the other.
#
# The usual way is to expand both matrices to FP16 in memory and call cuBLAS. This step never
# writes them out. It loads 4.5 bits a value, and decodes on the way to the tensor cores.

# %%
import numpy as np

import ladder
from common.device import fp4
from common.display import diagrams
from common.display.diagrams import Box
from common.display.source import source_of
from ladder import show

step = ladder.load("step20")
step

# %% [markdown]
# ## Decoding without a table
#
# A code is a tiny float: a sign, two bits of exponent and one of mantissa. Put those bits in the
# matching places of an FP16, and you have the right value with the wrong exponent bias.

# %%
fields = [0] + [-1] * 3 + [1] * 2 + [2] + [-1] * 9
diagrams.grid(
    "A code's four bits inside an FP16",
    [[0] + [1] * 5 + [2] * 10, fields],
    [["sign"] + ["exp"] * 5 + ["man"] * 10, [*"s000eem", *"0" * 9]],
    across="bits, from the most significant",
    rows=["FP16", "code"],
    height=1.8,
)

# %%
codes = np.arange(16, dtype=np.uint16)
halves = ((codes & 8) << 12 | (codes & 7) << 9).view(np.float16)
print(halves * np.float32(2**14))

# %% [markdown]
# Even 0.5 works, since a subnormal code becomes a subnormal FP16. The missing factor of 2¹⁴ costs
# nothing: half of it rides on the block scale, and the rest on the tensor scale at the very end.
#
# A 32-bit register holds eight codes, or two FP16s. So a few shifts and masks move all eight at
# once, as long as we do not mind that they come out paired as (0, 4), (1, 5) and so on.

# %%
source_of(fp4.decode)

# %% [markdown]
# ## Two operands, two routes
#
# Hopper's MMA is `wgmma`. A *warpgroup* of four warps starts it, it runs asynchronously, and the
# sum stays in those warps' registers. It can take A from registers too, but B only from shared
# memory. That asymmetry shapes the kernel: A is decoded by the warps that multiply it, while B
# needs a warpgroup of its own and a second ring.

# %%
diagrams.flow(
    "One warp loads, four decode B, and eight decode A and multiply",
    {
        "a": Box("global memory", 0, "A: codes\nand scales"),
        "b": Box("global memory", 1, "B: codes\nand scales"),
        "packed a": Box("packed ring", 0, "256 rows\n× 128 along K"),
        "packed b": Box("packed ring", 1, "128 rows\n× 128 along K"),
        "fragments": Box("in FP16", 0, "A in\nregisters"),
        "decoded": Box("in FP16", 1, "B in the\ndecoded ring"),
        "sum": Box("registers", 0.5, "accumulator\n256 × 128 in FP32"),
        "c": Box("global memory ", 0.5, "C\nin FP16"),
    },
    [
        ("a", "packed a", "TMA"),
        ("b", "packed b", "TMA"),
        ("packed a", "fragments", "decode\nwarps 0–7"),
        ("packed b", "decoded", "decode\nwarps 8–11"),
        ("fragments", "sum", "wgmma"),
        ("decoded", "sum", ""),
        ("sum", "c", "stmatrix,\nthen TMA"),
    ],
)

# %%
show.shared_memory(step)

# %% [markdown]
# ## The order along K is ours to choose
#
# `wgmma` wants four threads to share each row of A, each supplying every fourth pair of values.
# Gathering those from packed bytes would take more work than the decoding. But a dot product does
# not care about the order of its terms. So each thread reads 16 consecutive bytes and hands over
# whatever it decodes, and B's decoder writes its rows in the same shuffled order.

# %%
order = [[32 * t + j + 4 * side for t in range(4) for side in (0, 1)] for j in range(2)]
diagrams.grid(
    "Which values of a row meet in a stage's first MMA (coloured by the thread that decodes A's)",
    [[k // 32 for k in order[0] + order[1]]],
    [order[0] + order[1]],
    across="position along the MMA's K",
    rows=["true k"],
    height=1.5,
)

# %% [markdown]
# The main loop decodes one word of each row, starts four MMAs on it, and waits only for the group
# *before*. The tensor cores therefore always have work while the next word is being decoded.

# %%
step.source("multiply")

# %% [markdown]
# It is easy to lose that overlap without noticing. If ptxas cannot prove that the registers of an
# MMA in flight are left alone, it waits after every MMA and mentions it only in a remark. An `if`
# around the release of the previous slot is enough, which is why that arrival is predicated. In
# the SASS, we want one wait for each group of MMAs and one at the end of the tile:

# %%
print(
    "Counted:", step.sass.count("HGMMA"), "MMAs and", step.sass.count("WARPGROUP.DEPBAR"), "waits"
)

# %% [markdown]
# ## Does it work, and how fast?

# %%
step.verify()

# %%
show.throughput(step)

# %% [markdown]
# There are two baselines. *cuBLAS FP16* is given matrices that are already expanded, so it marks
# what the tensor cores can do. *Expand + cuBLAS* pays for the expansion, and is the one to beat.
#
# We do well on small products, where a separate pass over memory is a large part of the time, and
# fall behind on large ones. The emulator shows why. It counts how many instructions accompany each
# MMA, and the answer does not improve with size:

# %%
for n in (128, 256, 512):
    counters = step.count(256, n, 512)
    print(f"N = {n}: {counters['instructions'] // counters['mma_instructions']} for each MMA")

# %% [markdown]
# Every tile decodes its operands afresh. At 8192³ each value of A is decoded 64 times and each
# value of B 32 times. [The next step](21_decode_each_value_once.ipynb) does it once.
#
# ## Exercise: decode to BF16
#
# BF16 has 8 bits of exponent and 7 of mantissa. Write the device function that turns a word of
# eight codes into four BF16 pairs, in the order (0, 4), (1, 5), (2, 6), (3, 7), each worth its
# code's value × 2⁻¹²⁶. Leave the block scale out. The starter is right for FP16; the checker
# compiles your function into a kernel and runs it.

# %%
from common.device import dsl
from ladder.step20.exercise import check


def decode(word):
    word = dsl.Uint32(word)
    at_the_top = [word << 12, word << 8, word << 4, word]
    return [bits & 0x80008000 | (bits & 0x70007000) >> 3 for bits in at_the_top]


check(decode)

# %% [markdown]
# When you are done, compare with [solutions/20.py](solutions/20.py).
