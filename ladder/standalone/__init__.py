"""`@ladder.kernel`: a whole kernel in one function, which belongs to no step."""
