"""NVFP4 weights that other libraries wrote: ModelOpt, compressed-tensors, torchao and others."""
