"""Join run files into one comparison, keeping apart what was measured differently."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langgraph_metathinker.evaluation.results import Result
from langgraph_metathinker.evaluation.run_file import Run, read_run
from langgraph_metathinker.evaluation.summary import Summary, summarize


@dataclass(frozen=True)
class Comparison:
    runs: dict[Path, Run]
    results: list[Result]
    summaries: list[Summary]
    """The pooled rows, if there are any, come first."""

    @property
    def policies(self) -> list[str]:
        return list(dict.fromkeys(result["policy"] for result in self.results))

    @property
    def datasets(self) -> dict[str, list[Summary]]:
        groups = defaultdict(list)
        for summary in self.summaries:
            groups[summary["dataset"]].append(summary)
        return groups


def compare(paths: Sequence[Path]) -> Comparison:
    runs = {path: read_run(path) for path in paths}
    one_model = len({_model(run) for run in runs.values()}) == 1
    datasets, policies = _Names(), _Names()
    joined: dict[tuple[str, str, str], Result] = {}
    for path, run in runs.items():
        settings = run.settings
        for result in run.results:
            dataset, policy = result["dataset"], result["policy"]
            shown = dataset if one_model else f"{dataset}, {_model(run)}"
            method = [settings.get(name) for name in ("budget", "max_output_tokens", "prompts")]
            dataset = datasets.give(shown, settings["datasets"].get(dataset), path)
            policy = policies.give(policy, [result["effort"], settings["routers"].get(policy), *method], path)
            joined[dataset, policy, result["id"]] = {**result, "dataset": dataset, "policy": policy}
    if not joined:
        raise ValueError("The run files have no results yet.")
    results = list(joined.values())
    pooled = summarize(results, pooled=True) if one_model and len({key[0] for key in joined}) > 1 else []
    return Comparison(runs, results, [*pooled, *summarize(results)])


def _model(run: Run) -> str:
    return f"{run.settings['model'] or 'recorded replies'}{' (replay)' if run.settings['replay'] else ''}"


class _Names:
    """A name that already means something else is followed by its file's."""

    def __init__(self) -> None:
        self._meanings: dict[str, Any] = {}

    def give(self, name: str, meaning: Any, path: Path) -> str:
        names = name, f"{name} ({path.stem})", f"{name} ({path})"
        return next(each for each in names if self._meanings.setdefault(each, meaning) == meaning)
