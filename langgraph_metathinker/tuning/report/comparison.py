"""Join run files into one comparison. What was measured differently, or twice, is kept apart."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.runs import (
    BASELINE,
    ORACLE,
    REFERENCE,
    Result,
    Run,
    bare_name,
    read_run,
)
from langgraph_metathinker.tuning.summary import Summary, summarize

_METHOD = ("budget", "max_output_tokens", "prompts", "judge", "checker")
_POLICIES = {
    "cot": "Chain of Thought: one reply with every step in full.",
    "cod": "Chain of Draft: one reply with a few words a step.",
    "sot": "Sketch of Thought: one reply in symbols and shorthand.",
    "tot": "Tree of Thoughts: a wide search over many calls.",
    "aot": "Algorithm of Thoughts: a search over many calls that backtracks.",
    "tot_prompt": "One reply in which three experts compare their steps.",
    "aot_prompt": "One reply that tries steps and backtracks.",
    "meta": "One reply that picks its own style and then solves.",
    "direct": "A plain reply with no style.",
    BASELINE: "The reply of cot, charged for a bare 40-token prompt: the cost without this package.",
    ORACLE: "The cheapest right reply to each question. It needs the answers, so it is only a bound.",
    REFERENCE: "The reference model, asked again on some questions: how often it agrees with itself.",
}
_SELECTORS = {
    "auto": "Chooses a style from the kind of question, with no model call",
    "prompted": "Asks a model which style to use",
}


@dataclass(frozen=True)
class Comparison:
    """What a page shows.

    Args:
        results: One for each question and policy.
        summaries: One for each data set and policy. Pooled rows, if there are any, come first.
        descriptions: A sentence on what each policy is.
        sources: A line on each run file.
        gaps: A line on each run with unscored questions.
    """

    results: Sequence[Result]
    summaries: Sequence[Summary]
    descriptions: Mapping[str, str]
    sources: Sequence[str] = ()
    gaps: Sequence[str] = ()


def read_runs(paths: Sequence[Path]) -> dict[Path, Run]:
    """The runs in some files. A file that is named twice is read once."""
    runs = {path: read_run(path) for path in {path.resolve(): path for path in paths}.values()}
    if not any(run.results for run in runs.values()):
        raise ValueError("The run files have no results yet.")
    return runs


def compare(runs: Mapping[Path, Run], *, models_apart: bool = False) -> Comparison:
    """Join runs by data set and policy.

    Args:
        runs: From `read_runs`.
        models_apart: Where the runs' models differ, put the model in the data set's name, as `report --json`
            does. Otherwise it goes in the policy's name, so that models are compared on the same questions.
    """
    one_model = len({_model(run) for run in runs.values()}) == 1
    datasets, policies = _Names(), _Names()
    results: list[Result] = []
    descriptions, gaps = {}, []
    for path, run in runs.items():
        settings = run.settings
        after_dataset = f", {_model(run)}" if models_apart and not one_model else ""
        after_policy = "" if models_apart or one_model else f" ({_model(run)})"
        dataset_names = {
            name: datasets.give(name + after_dataset, settings["datasets"].get(name), path)
            for name in dict.fromkeys(result["dataset"] for result in run.results)
        }
        for policy, own in by_policy(run.results).items():
            effort = own[0]["effort"]
            method = [effort, settings["routers"].get(policy), *map(settings.get, _METHOD)]
            covered = {dataset_names[result["dataset"]] for result in own}
            name = policies.give(policy + after_policy, method, path, covered)
            descriptions[name] = _describe(policy, effort, settings)
            results += [{**each, "dataset": dataset_names[each["dataset"]], "policy": name} for each in own]
        if unscored := _unscored(run):
            gaps.append(f"{path.name} has unscored questions: {'; '.join(unscored)}.")

    pool = (one_model or not models_apart) and len({result["dataset"] for result in results}) > 1
    summaries = [*(summarize(results, pooled=True) if pool else []), *summarize(results)]
    sources = [f"{path}: {_model(run)}, {len(run.results):,} results" for path, run in runs.items()]
    return Comparison(results, summaries, descriptions, sources, gaps)


def by_policy(results: Sequence[Result]) -> dict[str, list[Result]]:
    """The results of each policy, in the order in which they first appear."""
    groups = defaultdict(list)
    for result in results:
        groups[result["policy"]].append(result)
    return dict(groups)


def _model(run: Run) -> str:
    return f"{run.settings['model'] or 'recorded replies'}{' (replay)' if run.settings['replay'] else ''}"


def _describe(policy: str, effort: str, settings: Row) -> str:
    candidates, name = settings.get("candidates") or (), bare_name(policy)
    candidate, _, style = policy.rpartition("/")
    if policy in candidates:
        return "This model alone, on every question."
    if policy in settings["routers"]:
        return f"A router fitted to recorded replies, at {effort} effort."
    if candidate in candidates:
        return f"{candidate} alone. {_POLICIES.get(style, f'It uses the style {style}.')}"
    if name in _SELECTORS:
        ladder = " It starts with the cheapest model, and climbs as needed." if candidates else ""
        return f"{_SELECTORS[name]}, at {effort} effort.{ladder}"
    own = "The replies recorded under this name." if settings["replay"] else "A style of your own."
    return _POLICIES.get(name, own)


def _unscored(run: Run) -> list[str]:
    """For each policy that lacks results, how many. A run of version 1 does not say how many it planned."""
    asked: dict[str, set[str]] = defaultdict(set)
    for result in run.results:
        asked[result["dataset"]].add(result["id"])
    planned = sum(max(len(asked[name]), run.planned.get(name, 0)) for name in {*asked, *run.planned})
    scored: dict[str, list[Result]] = {policy: [] for policy in run.settings.get("policies", ())}
    scored |= by_policy(run.results)
    return [
        f"{policy} lacks {planned - len(own):,} of {planned:,}"
        for policy, own in scored.items()
        if len(own) < planned and policy != REFERENCE
    ]


class _Names:
    """Gives out names. One that is taken is followed by its file's name."""

    def __init__(self) -> None:
        self._meanings: dict[str, Any] = {}
        self._covered: dict[str, set[str]] = defaultdict(set)

    def give(self, wanted: str, meaning: Any, path: Path, covers: set[str] | None = None) -> str:
        """Files share a name if they mean the same by it, and no two of them cover the same data set."""
        for name in (wanted, f"{wanted} ({path.stem})", f"{wanted} ({path})"):
            if self._meanings.setdefault(name, meaning) == meaning and not self._covered[name] & (
                covers or set()
            ):
                break
        self._covered[name] |= covers or set()
        return name
