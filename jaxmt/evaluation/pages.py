"""Self-contained HTML pages, and the model card. Everything put into one is escaped."""

from typing import Any

import jinja2

from data_pipeline.lines import PathLike
from data_pipeline.outputs import write_lines

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("jaxmt.evaluation"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["thousands"] = "{:,}".format
_ENVIRONMENT.filters["settings"] = lambda named: ", ".join(f"{name} {value}" for name, value in named.items())


def write_page(path: PathLike, template: str, **values: Any) -> None:
    """Fills in one of `templates/`."""
    write_lines(path, [_ENVIRONMENT.get_template(template).render(values)])
