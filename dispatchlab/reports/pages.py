"""HTML templates. Every value is escaped, so user text is never interpreted as markup."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from dispatchlab.reports import downloads, formatting, table_layout
from dispatchlab.runtime.version import __version__

_ENVIRONMENT = Environment(
    loader=PackageLoader("dispatchlab.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(formatting=formatting, version=__version__)
_ENVIRONMENT.globals.update(downloads=downloads, table_layout=table_layout)


def render_template(template_name: str, **context: object) -> str:
    """Render the template `template_name` with the variables in `context`."""
    return _ENVIRONMENT.get_template(template_name).render(context)
