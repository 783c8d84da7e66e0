import ladder
from common.runtime.toolchain import BuildError

step = ladder.load("step06")


def limited(ptx, registers):
    return ptx.replace(".minnctapersm 1", f".maxnreg {registers}")


def fits(ptx):
    try:
        return not step.with_ptx(ptx).build().spill_bytes
    except BuildError:  # One instruction needs more than that, and no spill can help it.
        return False


def edit(ptx):
    registers = step.build().registers
    while fits(limited(ptx, registers - 1)):
        registers -= 1
    return limited(ptx, registers)


solution = edit
