"""What a style is."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from langgraph_metathinker.vocabulary import Kind, Record

MAX_WIDTH = 50
MAX_DEPTH = 200

Examples = tuple[tuple[str, str], ...]


class Search(Record):
    """How to walk a tree of moves or thoughts."""

    frontier: Literal["breadth", "depth", "hybrid"] = "breadth"
    """Level by level; the best state first, with backtracking; or two wide levels and then deep."""
    width: int = Field(default=5, ge=1, le=MAX_WIDTH)
    """How many of the states from one batch of proposals are kept."""
    depth: int | None = Field(default=None, ge=1, le=MAX_DEPTH)
    """The longest path. By default four thoughts, or as long as a domain has moves."""


class Notation(Record):
    """Instructions and examples that replace a style's own for one kind of question."""

    instructions: str
    examples: Examples = ()


class Style(Record):
    """A way to reason. Its text is never a template, so braces stay braces.

    Example:
        Style(name="units", description="physics with units", instructions="Carry units through each step.")
    """

    name: Annotated[str, StringConstraints(pattern=r"^\w([\w .+-]*[\w+])?$", max_length=64)]
    description: str
    """When the style suits. Selectors read this."""
    instructions: str
    search: Search | None = None
    """Makes the style a search. Without it, the style is one call."""
    examples: Examples = ()
    """Pairs of a question and a reply that ends with an `Answer:` line."""
    notations: dict[Kind, Notation] = Field(default_factory=dict)

    def notation(self, kind: Kind) -> Notation:
        return self.notations.get(kind) or Notation(instructions=self.instructions, examples=self.examples)

    def definition(self) -> dict[str, Any]:
        """Plain JSON that `Style(**definition)` turns back into this style."""
        empty = {name for name in ("search", "examples", "notations") if not getattr(self, name)}
        return self.model_dump(mode="json", exclude=empty)
