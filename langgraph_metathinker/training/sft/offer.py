"""The prompt lists the styles on offer, so training and loading must agree on them and on their order."""

from collections.abc import Mapping, Sequence

from langgraph_metathinker.evaluation.collected import Collected, recorded_styles
from langgraph_metathinker.styles import BUILT_IN, Style


def recorded_offer(rows: Sequence[Collected], own: Sequence[Style] = ()) -> dict[str, Style]:
    """The styles that every row has. One in `own` replaces a built-in one of the same name."""
    known = BUILT_IN | {style.name: style for style in own}
    names = recorded_styles(rows)
    if missing := [name for name in names if name not in known]:
        raise ValueError(
            f"The prompt describes every recorded style, and these are not built in: {', '.join(missing)}. "
            "Give the file that defines them with --styles."
        )
    return {name: known[name] for name in names}


def loading_code(selector_model: str, styles: Mapping[str, Style]) -> str:
    """The call that gives `selector_model` the prompt it was trained on."""
    listed = ", ".join(
        repr(name) if style == BUILT_IN.get(name) else f"Style(**{style.definition()!r})"
        for name, style in styles.items()
    )
    selector = f"Prompted(model={selector_model!r}, synthesize=False)"
    return f"create_metathinker(model, styles=[{listed}], selector={selector})"
