"""A linear layer: 16-bit activations in and out, and NVFP4 weights. docs/layer.md describes it."""
