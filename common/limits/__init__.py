"""What limits a kernel: each GPU's rates, and the bounds that follow from a kernel's counts."""
