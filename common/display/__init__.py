"""What a reader sees: source and diffs, plots and diagrams."""
