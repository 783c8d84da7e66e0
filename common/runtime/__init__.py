"""Describe a kernel and its launch, compile and cache it, and run it on a GPU."""
