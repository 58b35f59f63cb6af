"""Self-contained HTML pages. Every value is escaped unless it is marked as ours."""

from base64 import b64encode
from hashlib import sha256

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

_templates = Environment(
    loader=PackageLoader("unswayed.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(template: str, script: str | None = None, **values: object) -> str:
    """The page's policy lets its one `script` run, and no other."""
    code = _templates.get_template(script).render() if script else ""
    digest = b64encode(sha256(code.encode()).digest()).decode()
    return _templates.get_template(template).render(values, script=Markup(code), digest=digest)
