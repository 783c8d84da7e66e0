"""The articles' figures, which are for their authors' kernels."""

import json
from typing import Any

from common.paths import DATA


def load(name: str) -> dict[str, Any]:
    figures: dict[str, Any] = json.loads((DATA / "published" / f"{name}.json").read_bytes())
    return figures


def provenance(figures: dict[str, Any]) -> str:
    source = figures["source"]
    return (
        f"Published by {source['author']} in “{source['title']}”,\nfor the author's own kernels on "
        f"the {figures['gpu']} with {figures['software']}. Not measured by us."
    )
