import ladder

step = ladder.load("step06")


def limited(ptx, registers):
    return ptx.replace(".minnctapersm 1", f".maxnreg {registers}")


def edit(ptx):
    registers = step.build().registers
    while not step.with_ptx(limited(ptx, registers - 1)).build().spill_bytes:
        registers -= 1
    return limited(ptx, registers)


solution = edit
