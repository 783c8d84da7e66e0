"""What limits a step, and whether a change helped."""
