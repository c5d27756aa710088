"""Fill in a page's template. Every value is escaped, so users' and models' text stays text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from langgraph_metathinker.tuning import figures


def write_html(path: Path, template: str, /, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader(__package__ or "", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "dollars": figures.dollars,
        "thousands": "{:,}".format,
        "percent": "{:.1%}".format,
    }
    page = environment.get_template(template).stream(figures=figures, **values)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="replace") as file:  # a reply may hold half a character
        file.writelines(page)
