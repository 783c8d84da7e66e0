# %% [markdown]
# # 01 · Read `%laneid`
#
# Three of step00's warps do their work in a single lane, and it chose that lane as anyone would:
# `threadIdx.x % 32 == 0`. Asking the hardware for the lane's number picks the very same thread. Yet
# in Pranjal's article that one substitution takes the kernel from 3.271 to 5.806 PFLOP/s, by far
# the largest gain of the ladder. Nothing in the algorithm can explain it, so we read the SASS.

# %%
import ladder
from common.display import diagrams
from ladder import evidence, show

before, step = ladder.load("step00"), ladder.load("step01")
step.diff()

# %% [markdown]
# ## Instructions that belong to a warp
#
# An ordinary register, `R5`, has a value for each of 32 lanes. A *uniform* register, `UR5`, has one
# for the whole warp. TMA and the tensor cores take their operands only from uniform registers,
# since one instruction starts one copy or one MMA.
#
# PTX makes a different promise: *every* thread that reaches `tcgen05.mma` issues an MMA, with its
# own operands. If ptxas cannot prove that only one lane is running, it has to keep that promise
# with a loop. Elect a lane, issue its MMA, and go round again while lanes remain.

# %%
diagrams.grid(
    "What the warp executes for one MMA",
    [[2, 1, 0, 1, 1], [2, -1, 0, -1, -1]],
    [
        [
            "move the\noperands",
            "elect a lane",
            "MMA",
            "strike it off",
            "branch back\nif any is left",
        ],
        ["move the\noperands", "", "MMA", "", ""],
    ],
    across="in order of issue",
    rows=["any number of lanes", "provably one lane"],
    height=2.1,
)

# %% [markdown]
# Here is that loop around step00's first MMA, which `UTCOMMA` is. It always runs exactly once, but
# each one costs an election and a branch, and nothing can be moved across it.

# %%
evidence.sass_around(before, "UTCOMMA", before=2, after=3)

# %% [markdown]
# `threadIdx.x % 32 == 0` does not prove that the lane is alone. In a block of 4×56 threads it holds
# in eight lanes of every warp, and ptxas does not know our block's shape. `%laneid == 0` holds in
# one lane whatever the shape. The loop goes, and the stage's two MMAs stand side by side:

# %%
evidence.sass_around(step, "UTCOMMA", before=4, after=3)

# %% [markdown]
# ## Count it
#
# Every scale copy, commit and TMA load had such a loop too.

# %%
evidence.sass_counts([before, step], "ELECT", "BRA", "R2UR")

# %% [markdown]
# The `ELECT`s that remain belong to allocating and freeing TMEM, which happens once.
#
# **Our compiler differs from the article's here.** There the change removed 848 lines of SASS and
# 135 `R2UR`s, the moves from ordinary to uniform registers. Here it removes far less, and no `R2UR`
# at all: the cursors live in ordinary registers either way. So our step00 is probably not as slow
# as the article's, and our gain will be smaller. Only a GB300 can say.
#
# The proof is also easy to spoil. Write `if lane == 0 and rank == 0`, and the DSL may turn it into
# `(lane | rank) == 0`, in which ptxas sees nothing. That is why the skeleton tests the lane in a
# branch of its own, and why the tests look for `ELECT`.

# %%
step.verify()

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: a third way
#
# Choose one lane without reading `%laneid`, so that the main loop still has no `ELECT`. The starter
# tries a mask in place of the remainder. PTX has an instruction made for the job, and the SASS
# above half gives its name away. `dsl.ptx("... $out ...;", out=dsl.Boolean)` emits any instruction
# and returns its predicate.

# %%
from common.device import thread
from ladder.step01.exercise import check


def one_lane():
    return thread.index() & 31 == 0


check(one_lane)

# %% [markdown]
# [solutions/01.py](solutions/01.py) has it in one line.
