"""One page that needs no network: the report as markup, and charts that BokehJS draws."""

from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha256
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from profkit.agent.version import __version__
from profkit.errors import ProfkitError
from profkit.model.table import Report
from profkit.render.html.sections import body
from profkit.render.html.text import markup, size_of

MAX_BYTES = 4_800_000  # A page stays under 5 MB, so that it opens quickly and can be attached.
_SCRIPTS = (
    *("page", "names", "zoom", "tables"),
    *("charts", "series", "icicle", "roofline"),
    *("strips", "tracks", "details", "timeline"),
)


def lines(report: Report, unit: str | None = None) -> Iterator[str]:
    style, library = _asset("page.css"), _bokeh()
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
    content = body(report, unit, MAX_BYTES - size_of(style + script + library))
    scripts = [script, library] if '<figure class="chart"' in content else [script]
    hashes = (b64encode(sha256(text.encode()).digest()).decode() for text in scripts)
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
        "style-src 'unsafe-inline'; script-src " + " ".join(f"'sha256-{h}'" for h in hashes)
    )
    yield '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<title>profkit {markup(report.command)} {markup(report.subject)}</title>"
    yield '<link rel="icon" href="data:,">'
    yield f"<style>{style}</style>\n<script>{script}</script>"
    yield content
    yield f"<footer>Made by profkit {__version__}</footer>"
    # The library comes last, so that the text shows while the browser reads it.
    yield from (f"<script>{text}</script>" for text in scripts[1:])


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _bokeh() -> str:
    """The library's own build for browsers. Importing the package would take a second."""
    package = find_spec("bokeh")
    if not package or not package.origin:
        raise ProfkitError("--format html needs the package bokeh: pip install 'bokeh<4'")
    folder = Path(package.origin).parent / "server" / "static" / "js"
    return "\n".join((folder / f"{n}.min.js").read_text("utf-8") for n in ("bokeh", "bokeh-api"))
