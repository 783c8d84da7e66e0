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
