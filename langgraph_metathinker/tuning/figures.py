"""Figures as text, the same in the terminal and on the page."""

from collections.abc import Mapping
from math import floor, log10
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
