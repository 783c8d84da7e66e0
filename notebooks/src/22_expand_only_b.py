# %% [markdown]
# # 22 · Expand only B
#
# We have tried both extremes. [Step 20](20_decode_in_the_main_loop.ipynb) decodes everything in
# the main loop and starves its tensor cores. [Step 21](21_decode_each_value_once.ipynb) decodes
# everything beforehand, and its tensor cores stand idle until that is over.
#
# But the two operands were never equally dear. Decoding B in the loop meant writing it back to
# shared memory, with a warpgroup, a ring and a fence to do so. A goes from packed bytes straight
# into the registers that `wgmma` reads. So expand B, and leave A packed.

# %%
import ladder
from common.display import diagrams
from common.display.diagrams import Box
from common.display.source import source_of
from ladder import show
from ladder.step22 import main_loop

steps = [ladder.load(name) for name in ("step20", "step21", "step22")]
step = steps[-1]

diagrams.flow(
    "Each operand takes the road that is cheaper for it",
    {
        "a": Box("global memory", 0, "A in NVFP4"),
        "b": Box("global memory", 1, "B in NVFP4"),
        "expanded": Box("workspace", 1, "B in FP16"),
        "packed": Box("shared memory", 0, "128 rows of A\n4.5 KB a stage"),
        "tile": Box("shared memory", 1, "256 rows of B\n32 KB a stage"),
        "fragments": Box("registers", 0, "A in FP16"),
        "sum": Box("registers", 1, "accumulator\n128 × 256"),
    },
    [
        ("a", "packed", "TMA"),
        ("b", "expanded", "the pass"),
        ("expanded", "tile", "TMA,\nmulticast"),
        ("packed", "fragments", "decode"),
        ("fragments", "sum", "wgmma"),
        ("tile", "sum", "wgmma"),
    ],
)

# %% [markdown]
# ## Why it is cheaper than in step 20
#
# There, the tile was 128 wide so that B's decoder could keep up. With that decoder gone we keep
# step 21's width of 256, and each decoded value of A does twice the work.
#
# One freedom is lost. B is now in its natural order along K, so A must be as well. The four
# threads that share a row all read the same 16 bytes, and each picks its own byte from every word.

# %%
diagrams.grid(
    "16 bytes of one row of A, coloured by the thread that decodes them",
    [[byte % 4 for byte in range(16)], [4 + byte // 8 for byte in range(16)]],
    [[f"k {2 * b}, {2 * b + 1}" for b in range(16)], [f"MMA {b // 8}" for b in range(16)]],
    across="byte",
    rows=["values", "used by"],
    height=1.8,
)

# %%
step.diff("load_stage")

# %% [markdown]
# The main loop is step 20's in spirit, with one refinement: it reads a whole stage of A before it
# decodes any. ptxas will not move a load from shared memory above a `wgmma` wait by itself.

# %%
step.source("multiply")

# %%
source_of(main_loop.read_row, main_loop.decode_pairs)

# %%
step.verify()

# %% [markdown]
# ## Three ways to pay
#
# For one product, the emulator counts what each step writes before it can start, what it brings
# from the L2, and how often its threads go to shared memory.

# %%
for each in steps:
    counters = each.count(256, 256, 512)
    print(
        f"{each.name}: the pass writes {counters['global_store_sectors'] * 32 // 1024:3} KB, "
        f"TMA loads {counters['tma_load_bytes'] // 1024:3} KB, "
        f"and threads make {counters['shared_wavefronts']:6,} passes through shared memory"
    )

# %% [markdown]
# Half the pass is gone, and so is half the workspace. A stage has shrunk enough for a fifth to
# fit, and since rows of A are now the cheaper to keep in the L2, the bands are twice as tall.

# %%
show.throughput(step)

# %% [markdown]
# This rung is the fastest so far at every size, and clearly ahead of expand + cuBLAS until the pass
# itself becomes negligible. What still separates it from cuBLAS on ready-made FP16 is the half of
# the pass that remains. [Step 23](23_agree_on_an_order.ipynb) first wins back the freedom that we
# gave up along K, and [step 24](24_hide_the_pass.ipynb) then hides that pass.
#
# ## Exercise: expand the smaller one
#
# The step always expands its second operand. When a few rows of activations meet a large matrix of
# weights, that is the worst possible choice. Write a wrapper that still returns `a @ b.T`, but
# has the step expand whichever operand has fewer rows.

# %%
from ladder.step22.exercise import check


def multiply(step, a, b):
    return step(a, b)


check(multiply)

# %% [markdown]
# It takes one line, which is in [solutions/22.py](solutions/22.py).
