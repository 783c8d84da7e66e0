"""What spans the Hopper steps: the choice between them, the ideas that lost, and our records."""
