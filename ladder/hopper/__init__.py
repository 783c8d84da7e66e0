"""Our Hopper results as the notebooks and docs show them, and the command that renews them."""
