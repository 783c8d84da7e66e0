"""A tuner for any step: its settings, the search among them, and the winners that it remembers."""
