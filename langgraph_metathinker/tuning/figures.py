"""Figures as text, the same in the terminal and on the page."""

from collections.abc import Mapping
from math import ceil, floor, log10
from typing import Any


def accuracy(row: Mapping[str, Any]) -> str:
    return f"{100 * row['accuracy']:.1f} ({100 * row['accuracy_low']:.1f}–{100 * row['accuracy_high']:.1f})"


def gain(row: Mapping[str, Any]) -> str:
    if not (paired := row["versus_cot"]):
        return ""
    return f"{100 * paired['accuracy']:+.1f} ({100 * paired['low']:+.1f} to {100 * paired['high']:+.1f})"


def tokens(count: float, estimated: bool) -> str:
    return f"{'~' if estimated else ''}{count:,.0f}"


def costs(row: Mapping[str, Any]) -> list[str]:
    """Input, output and priced tokens, calls and seconds. A recording may have no times."""
    counts = (tokens(row[f"{name}_tokens"], row["estimated"]) for name in ("input", "output", "priced"))
    return [*counts, f"{row['calls']:.2f}", f"{row['seconds']:.1f}" if row["seconds"] else "–"]


def shares(counts: Mapping[str, int]) -> str:
    total = sum(counts.values())
    return ", ".join(f"{name} {count / total:.0%}".replace(" 0%", " <1%") for name, count in counts.items())


def dollars(amount: float) -> str:
    """To the cent, or to two significant digits if that is finer."""
    places = max(2, 1 - floor(log10(amount))) if amount > 0 else 2
    return f"${amount:,.{places}f}"


def spending(usage: Mapping[str, Any]) -> str:
    """Dollars, or tokens if a price is unknown."""
    if usage["cost"] is None:
        return f"{usage['input_tokens'] + usage['output_tokens']:,} tokens"
    return dollars(usage["cost"])


def count(number: float, noun: str) -> str:
    """As in "1 row" or "2.5 rows"."""
    return f"{amount(number)} {noun}{'' if amount(number) == '1' else 's'}"


def amount(number: float) -> str:
    return f"{round(number, 1) + 0:,.1f}".removesuffix(".0")


def points(number: float) -> str:
    """A loss in points, to one place."""
    return f"{round(number, 1) + 0:.1f}".replace("-", "−")


def bound(number: float) -> str:
    """It is rounded up, so that one just over the target does not look within it."""
    return points(ceil(10 * number - 1e-6) / 10)


def saving(share: float) -> str:
    """A saving is never rounded up to the whole."""
    return f"{share if share >= 1 else min(share, 0.99):.0%}"


def seconds(number: float) -> str:
    return f"{number:.{2 if number < 1 else 1 if number < 100 else 0}f}s"
