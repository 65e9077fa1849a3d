"""The manual's site. `make docs` builds it, and it needs no network, then or later."""

import sys
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert

from spikesim import __version__

sys.path.append(str(Path(__file__).parent))  # for examples.py

project, release = "spikesim", __version__
extensions = ["examples", "myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
add_module_names = False
html_theme = "furo"
html_title = f"spikesim {release}"
html_static_path, html_css_files = ["style"], ["wide.css"]
html_math_renderer = "mathml"
html_show_copyright = html_copy_source = False


def typeset(display):
    def visit(writer, node):
        formula = convert(node.astext(), display=display)
        writer.body.append(f"<p>{formula}</p>" if display == "block" else formula)
        raise nodes.SkipNode

    return visit, None


def plain_bars(app, what, name, thing, options, lines):
    """In a docstring, |x| is an absolute value and not a substitution."""
    lines[:] = [line.replace("|", r"\|") for line in lines]


def setup(app):
    app.add_html_math_renderer("mathml", typeset("inline"), typeset("block"))
    app.connect("autodoc-process-docstring", plain_bars)
