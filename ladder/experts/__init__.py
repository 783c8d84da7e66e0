"""A mixture of experts with NVFP4 weights: the routing, two grouped GEMMs and the weighted sum."""
