"""Give each plot the alt text that its notebook stores beside it, as the output's plain form."""

from docutils import nodes
from sphinx.application import Sphinx


def _describe_plots(app: Sphinx, tree: nodes.document) -> None:
    for bundle in tree.findall(nodes.container):
        if bundle.get("nb_element") == "mime_bundle":
            forms = {form["mime_type"]: form for form in bundle.children}
            for image in forms.get("image/png", nodes.container()).findall(nodes.image):
                text = forms["text/plain"].astext().removeprefix("<Picture: ").removesuffix(">")
                image["alt"] = " ".join(text.split())


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _describe_plots)
