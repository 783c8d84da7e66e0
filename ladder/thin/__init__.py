"""What the steps for few tokens share: the swap of the operands, and the split of K."""
