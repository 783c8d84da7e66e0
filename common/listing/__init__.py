"""From the objects that make up a step back to their source, to show it or to export it."""
