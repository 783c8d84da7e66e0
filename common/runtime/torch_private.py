"""The calls into torch that are private. Each public form would add microseconds to a launch."""

import torch


def raw_stream(device: int) -> int:
    """`torch.cuda.current_stream(device).cuda_stream`, which takes as long as a launch does."""
    return torch._C._cuda_getCurrentRawStream(device)


def allocate(size: int, stream: int) -> int:
    """`torch.cuda.caching_allocator_alloc`, without its switch to the device that we are on."""
    return torch._C._cuda_cudaCachingAllocator_raw_alloc(size, stream)


def current_device() -> int:
    """`torch.cuda.current_device`, without its check that CUDA has been initialised."""
    return torch._C._cuda_getDevice()


def is_traced() -> bool:
    """Whether anything watches torch's operators, and would miss a launch that is not one."""
    if _is_compiling() or _dispatch_modes() or _is_jit_tracing():  # make_fx is a dispatch mode.
        return True
    return _has_function_modes() and torch._C._dispatch_tls_is_dispatch_key_included(
        torch._C.DispatchKey.PreDispatch
    )


def makes_a_graph() -> bool:
    """Whether that watcher is `torch.jit.trace` or `make_fx`, whose graph would then be wrong."""
    if not is_traced() or torch.compiler.is_compiling():
        return False
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return torch._C._is_tracing() or get_proxy_mode() is not None


any_autocast = torch._C._is_any_autocast_enabled
"""`torch.is_autocast_enabled`, without the name of a device's type, which is slow to get."""
_is_compiling, _is_jit_tracing = torch.compiler.is_compiling, torch._C._is_tracing
_dispatch_modes = torch._C._len_torch_dispatch_stack
_has_function_modes = torch._C._is_torch_function_mode_enabled
