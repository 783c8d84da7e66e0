"""How `pytest ladder` notices a slower kernel with no clock: pinned figures, and mechanisms."""
