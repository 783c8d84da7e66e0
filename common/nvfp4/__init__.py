"""The NVFP4 format: the tensor, the quantiser, scale layouts and the reference product."""
