"""JupyterLab as `make lab` starts it: on the map of the notebooks, with the docs within reach."""

import os
import shutil
import sys
from pathlib import Path

_HERE = Path(__file__).resolve().parent

c = get_config()  # noqa: F821
c.ServerApp.root_dir = str(_HERE.parents[1])  # Links lead to docs/ and ladder/ too.
c.LabApp.default_url = "/lab/tree/notebooks/README.md"
c.LabApp.app_settings_dir = str(_HERE)  # For overrides.json. A user's own settings still win.

# A rented GPU's only user is often root. Jupyter still asks for its token, and only on loopback.
c.ServerApp.allow_root = True

# `ladder` works in cells and terminals. Jupyter's usual login shell would reset the PATH.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
if os.name == "posix":
    _SHELL = os.environ.get("SHELL") or shutil.which("bash") or "sh"
    c.ServerApp.terminado_settings = {"shell_command": [_SHELL]}
