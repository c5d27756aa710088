"""Say what a router does."""

from collections import Counter

from langgraph_metathinker.selection.routers.cascade import RouterFile
from langgraph_metathinker.styles import NONE

_WORTH_NAMING = 0.01


def in_words(router: RouterFile, starts: Counter[str]) -> str:
    """`starts` counts the requests that begin with each arm."""
    caps, names = router.cascade.caps, {arm: _name(router, arm) for arm in router.arms}
    if router.by_effort:
        return f"Pick one of {', '.join(router.arms)}. At high effort, try more of them while that pays."
    if len(caps) == 1:
        return f"Send every request to {names[next(iter(caps))]}."
    if mix := router.cascade.mix:
        first, last = (names[arm] for arm in caps)
        return f"Send {mix:.0%} of requests to {last} at random, and the rest to {first}."
    shares = {
        arm: n / starts.total() for arm, n in starts.most_common() if n >= _WORTH_NAMING * starts.total()
    }
    if len(shares) == 1:
        sentences = [f"Start with {names[next(iter(shares))]}."]
        later = " or ".join(names[arm] for arm in caps if arm not in shares)
    else:
        options = " or ".join(f"{names[arm]} ({share:.0%})" for arm, share in shares.items())
        by = "meaning" if router.encoder else "length and digits"
        sentences = [f"Start with {options}, by the request's {by}."]
        later = "the other" if len(caps) == 2 else f"another of {', '.join(names[arm] for arm in caps)}"
    sentences += [f"Cut {names[arm]} off at {cap:,} tokens." for arm, cap in caps.items() if cap]
    causes = {"is cut off": any(caps.values()), "looks doubtful": router.cascade.climbs}
    when = " or ".join(cause for cause, applies in causes.items() if applies) or "fails"
    return " ".join([*sentences, f"If a reply {when}, ask {later}."])


def _name(router: RouterFile, key: str) -> str:
    arm = router.arms[key]
    if arm.candidate in (None, key):
        return key
    return (
        str(arm.candidate)
        if arm.style == NONE.name
        else f"{arm.candidate} in the style {arm.style or 'auto'}"
    )
