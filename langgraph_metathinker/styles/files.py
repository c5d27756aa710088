"""Load styles from a TOML file."""

import tomllib
from pathlib import Path

from pydantic import Field, ValidationError

from langgraph_metathinker.styles.style import Style
from langgraph_metathinker.vocabulary import Record, check_version, explain

VERSION = 1


class StylesFile(Record):
    version: int = Field(default=VERSION, ge=1, le=VERSION)
    styles: list[Style]


def load_styles(path: Path) -> list[Style]:
    """Each `[[styles]]` table holds the arguments of one Style."""
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    check_version(str(path), stored.get("version"), VERSION)
    try:
        return StylesFile.model_validate(stored).styles
    except ValidationError as error:
        raise ValueError(f"{path}: {explain(error)}") from None
