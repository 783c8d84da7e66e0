"""JupyterLab as `make lab` starts it: on the map of the notebooks, with the docs within reach."""

from pathlib import Path

_HERE = Path(__file__).resolve().parent

c = get_config()  # noqa: F821
c.ServerApp.root_dir = str(_HERE.parents[1])  # Links lead to docs/ and ladder/ too.
c.LabApp.default_url = "/lab/tree/notebooks/README.md"
c.LabApp.app_settings_dir = str(_HERE)  # For overrides.json. A user's own settings still win.
