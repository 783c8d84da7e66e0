"""One module for each command of `ladder`. ladder/cli.py lists them.

A module's docstring is its summary in `--help`. It defines `EXAMPLES`, `add_arguments(parser)`,
and `run(args, output)`, which returns the exit code. It raises to say that it cannot go on.
"""
