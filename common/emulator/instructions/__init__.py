"""One module for each family of instructions. Importing a module registers its opcodes."""

from common.emulator.instructions import (  # noqa: F401
    atomic,
    barrier,
    calls,
    compare,
    control,
    convert,
    copy_async,
    floating,
    integer,
    launch_control,
    load_store,
    logic,
    mbarrier,
    mma,
    move,
    tcgen05_mma,
    tma,
    tmem,
    warp_wide,
    wgmma,
)
