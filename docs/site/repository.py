"""Where the repository is published, from git's remote."""

import functools
import re
import subprocess
from pathlib import Path


@functools.cache
def github_address() -> str:
    """Such as `https://github.com/owner/name`, with no credentials. Empty if it is not there."""
    command = ["git", "config", "remote.origin.url"]
    try:
        remote = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    except FileNotFoundError:
        return ""
    found = re.search(r"github\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", remote.stdout.strip())
    return f"https://github.com/{found[1]}" if found else ""
