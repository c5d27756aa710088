"""What a style is, and how styles are read from a TOML file."""

import json
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, ValidationError

from langgraph_metathinker.vocabulary import Kind, Record, check_version, explain

MAX_WIDTH = 50
MAX_DEPTH = 200
FILE_VERSION = 1

Examples = tuple[tuple[str, str], ...]


class Search(Record):
    """Settings that make a style a tree search over moves or thoughts.

    Args:
        frontier: "breadth" expands a whole level at a time. "depth" expands the best of the deepest nodes,
            and backtracks at a dead end. "hybrid" goes wide for two levels and then deep.
        width: How many nodes are kept from each batch of proposals, from 1 to 50.
        depth: The longest path, from 1 to 200. By default four thoughts, or as long as a domain has moves.
    """

    frontier: Literal["breadth", "depth", "hybrid"] = "breadth"
    width: int = Field(default=5, ge=1, le=MAX_WIDTH)
    depth: int | None = Field(default=None, ge=1, le=MAX_DEPTH)


class Notation(Record):
    """Instructions and examples that replace a style's own for one kind of question."""

    instructions: str
    examples: Examples = ()


class Style(Record):
    """A way to reason. Its text is never a template, so braces stay braces.

    Args:
        name: What options, selectors and results call the style. Up to 64 characters.
        description: When the style suits. Selectors read this.
        instructions: What the model is told to do. The request for an `Answer:` line is added to them.
        search: Makes the style a tree search. Without it, the style is one call.
        examples: Pairs of a question and a reply that ends with an `Answer:` line.
        notations: For a kind of question, `instructions` and `examples` to use in place of the style's own.

    Example:
        Style(name="units", description="physics with units", instructions="Carry units through each step.")
    """

    name: Annotated[str, StringConstraints(pattern=r"^\w([\w .+-]*[\w+])?$", max_length=64)]
    description: str
    instructions: str
    search: Search | None = None
    examples: Examples = ()
    notations: dict[Kind, Notation] = Field(default_factory=dict)

    def notation(self, kind: Kind) -> Notation:
        """The instructions and examples for a kind of question."""
        return self.notations.get(kind) or Notation(instructions=self.instructions, examples=self.examples)

    def definition(self) -> dict[str, Any]:
        """Plain JSON that `Style(**definition)` turns back into this style."""
        empty = {name for name in ("search", "examples", "notations") if not getattr(self, name)}
        return self.model_dump(mode="json", exclude=empty)


# No prompt wants \b, \f or a lone \r. A tab or newline is often meant, so those count only in LaTeX.
_UNINTENDED_ESCAPE = re.compile(
    r"\\[bf][A-Za-z]*|\\r(?!\\n)[A-Za-z]*"
    r"|\\t(?:imes|ext[a-z]*|heta|au|anh?|op?|ilde|frac|binom|riangle|herefore|ag)(?![A-Za-z])"
    r"|\\n(?:e[qg]|abla|ot|otin|mid|leq|geq|ewline|onumber)(?![A-Za-z\d])"
)
_BACKSLASH_REMEDY = "To keep a backslash, put the text in single quotes ('...' or '''...'''), or double it."


class _StylesFile(Record):
    version: int = Field(default=FILE_VERSION, ge=1, le=FILE_VERSION)
    styles: list[Style]


def load_styles(path: Path) -> list[Style]:
    """Read a styles file, in which each `[[styles]]` table holds the arguments of one Style.

    Args:
        path: A TOML file in UTF-8.

    Raises:
        ValueError: If the file is not a valid styles file. The message names the cause.
    """
    try:
        source = path.read_text(encoding="utf-8-sig")
        stored = tomllib.loads(source)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {_explain_syntax(str(error), source)}") from None
    check_version(str(path), stored.get("version"), FILE_VERSION)
    try:
        styles = _StylesFile.model_validate(stored).styles
    except ValidationError as error:
        raise ValueError(f"{path}: {explain(error)}") from None
    for name, count in Counter(style.name for style in styles).items():
        if count > 1:
            raise ValueError(f"{path}: {count} styles are named {name!r}. Give each a name of its own.")
    for style in styles:
        for key, value in style.definition().items():
            if escape := _unintended_escape(value, source):
                raise ValueError(
                    f"{path}: in the {key} of {style.name!r}, TOML reads the {escape[:2]} of {escape} "
                    f"as a control character. {_BACKSLASH_REMEDY}"
                )
    return styles


def _explain_syntax(error: str, source: str) -> str:
    """Quote the line, which shows characters that an editor hides, such as a no-break space."""
    number = re.search(r"at line (\d+)", error)
    line = source.split("\n")[int(number[1]) - 1] if number else ""
    quoted = f"{error}, in {line!r:.80}." if line else f"{error}."
    return f"{quoted} {_BACKSLASH_REMEDY}" if "\\" in line else quoted


def _unintended_escape(value: Any, source: str) -> str | None:
    """A word such as \\frac that the file spells with one backslash, and that `value` holds as an escape."""
    # JSON has the same escapes as TOML, so this spells each control character as the file did.
    spelled = json.dumps(value, ensure_ascii=False).replace("\\\\", " ")
    return next((word for word in _UNINTENDED_ESCAPE.findall(spelled) if word in source), None)
