"""What `tune` concludes, in words. The terminal, `--json` and the page all take it from here."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from langgraph_metathinker.monitoring import DEFAULT_AUDIT
from langgraph_metathinker.tuning.figures import amount, bound, count, dollars, points, saving, seconds
from langgraph_metathinker.tuning.verdicts import CONFIDENCE, Assessment

ENOUGH_ROWS = 100
LOG = "requests.db"
_NO_PRICES = (
    "No prices are known, so cost is priced tokens: input + 4 × output, whatever the model's size. "
    "Give --price to compare dollars."
)
_TO_SETTLE = {
    "partial": "Some rows are not scored yet. Run the same command again.",
    "unreliable baseline": "These figures prove little: see the warning about the baseline.",
    "tool loop": "This is a tool loop, and matching its steps does not show that tasks get done. "
    "Score whole runs with `tune --agent`, or raise the rollout a little and send feedback.",
}


@dataclass(frozen=True)
class Conclusion:
    """The outcome of a run.

    Args:
        features: Those that have a verdict.
        baseline: Its name, as the user gave it.
        config: The file that was written.
        warnings: What went wrong in the run. Each feature's own warnings are added to these.
        unfinished: The run stopped early, or some rows await a retry.
        is_agent: A row is a task, and its score is the outcome of a whole run.
        audit: The config's share of requests to audit, if it sets one.
    """

    features: Sequence[Assessment]
    baseline: str
    config: Path
    warnings: Sequence[str] = ()
    unfinished: bool = False
    is_agent: bool = False
    audit: float | None = None

    @property
    def lines(self) -> list[str]:
        """All but the code, for a terminal."""
        lines = [self.headline, *(f"Warning: {each}" for each in self.all_warnings)]
        for feature in self.features:
            lines += ["", f"{feature.name}: {feature.verdict}"]
            lines += [f"  {label:<9}{text}" for label, text in self.findings(feature).items()]
        return [*lines, "", *self.next_steps]

    @property
    def headline(self) -> str:
        deployed, trials = self._with("deploy"), self._with("trial")
        if self.unfinished or any(each.is_partial for each in self.features):
            return "This run is not finished, so take its figures as a first look. Run it again to go on."
        if deployed:
            saves = f"it saves {self._saving(deployed)} of the bill against {self.baseline}"
            if trials:
                passed = "trials pass" if trials[1:] else "trial passes"
                saves += f", and {self._saving(deployed + trials)} if the {passed}"
            return f"Deploy {self._some(deployed)}: {saves}."
        if trials:
            return (
                f"Run a trial of {self._some(trials)}: it could save {self._saving(trials)} of the bill "
                f"against {self.baseline}, but it is not yet shown to be good enough."
            )
        if all(len(each.arms) == 1 for each in self.features):
            return f"Keep {self.baseline}: nothing else was measured."
        return f"Keep {self.baseline}: nothing cheaper is good enough."

    @cached_property
    def all_warnings(self) -> list[str]:
        own = [
            f"{feature.name}: {each}" if self.features[1:] else each
            for feature in self.features
            for each in self._warnings(feature)
        ]
        return [*self.warnings, *own, *([] if self.in_dollars else [_NO_PRICES])]

    def findings(self, feature: Assessment) -> dict[str, str]:
        """A feature's lines, by their labels."""
        before, after = self.cost(feature.baseline.cost), self.cost(feature.cost)
        if feature.verdict == "keep":
            now = f"{before} {self.per}, as now."
            lines = {"Why": self._why_keep(feature), "Cost": now, "Latency": _latency(feature)}
        else:
            lines = {
                "Policy": feature.fit.words,
                "Cost": f"{saving(feature.saving)} less: {after} {self.per}, against {before}.",
                "Loss": _loss(feature),
                "Quality": self._quality(feature),
                "Mix": _mix(feature),
                "Latency": _latency(feature),
                "Next": self._to_settle(feature) if feature.verdict == "trial" else "",
            }
        return {label: text for label, text in lines.items() if text}

    @property
    def next_steps(self) -> list[str]:
        """The sentences that lead up to the code."""
        if not (changed := self._with("deploy") + self._with("trial")):
            return ["The app can stay as it is. To watch its spending with `metathinker status`, use:"]
        share = DEFAULT_AUDIT if self.audit is None else self.audit
        cost = share * self._per_request(changed, _cost_of_an_audit)
        trial = f"The baseline answers a trial until you raise its `rollout` in {self.config.as_posix()}."
        return [
            *([trial] if self._with("trial") else []),
            f"Audits will compare the policy with the baseline on {100 * share:g}% of requests, for about "
            f"{cost / self._bill:.1%} of today's bill{', and the judge on top' if self.is_agent else ''}.",
            f"Change the line that makes the app's model, and then watch `metathinker status --log {LOG}`:",
        ]

    @property
    def code(self) -> str:
        config = json.dumps(self.config.as_posix(), ensure_ascii=False)
        return (
            "from langgraph_metathinker import ChatMetaThinker\n\n"
            f'model = ChatMetaThinker(config_file={config}, log="{LOG}")'
        )

    def as_json(self) -> dict[str, Any]:
        second_scores = [score for each in self.features for score in each.second_scores]
        # The rounds may settle on the baseline long before the rows run out.
        rows = [each.requests or each.n if each.is_unchanged else each.n for each in self.features]
        return {
            "features": [each.as_json() for each in self.features],
            "conclusion": self.lines,
            "code": self.code,
            "warnings": self.all_warnings,
            "enough_rows": min(rows) >= ENOUGH_ROWS,
            "agreement_with": self.baseline if any(each.is_agreement for each in self.features) else None,
            "self_agreement": fmean(second_scores) if second_scores else None,
        }

    @property
    def in_dollars(self) -> bool:
        return all(each.fit.unit == "dollars" for each in self.features)

    @property
    def scale(self) -> int:
        """Costs are shown for this many rows."""
        return 1000 if self.in_dollars and not self.is_agent else 1

    @property
    def noun(self) -> str:
        return "task" if self.is_agent else "request"

    @property
    def per(self) -> str:
        return f"a {self.noun}" if self.scale == 1 else f"per {self.scale:,} {self.noun}s"

    def cost(self, mean: float) -> str:
        return dollars(self.scale * mean) if self.in_dollars else f"{mean:,.0f} priced tokens"

    def measure(self, feature: Assessment) -> str:
        return "Score" if self.is_agent else "Agreement" if feature.is_agreement else "Accuracy"

    def _with(self, verdict: str) -> list[Assessment]:
        return [each for each in self.features if each.verdict == verdict]

    def _some(self, features: Sequence[Assessment]) -> str:
        if features[1:]:
            return f"the policies for {len(features)} of {len(self.features)} features"
        (feature,) = features
        what = feature.fit.fixed if feature.fit.fixed in feature.candidates else "the tuned policy"
        return f"{what} for {feature.name}" if self.features[1:] else what

    def _per_request(self, features: Sequence[Assessment], cost: Callable[[Assessment], float]) -> float:
        """Some features' costs, spread over all of the log's requests."""
        total = sum(each.requests or each.n for each in self.features)
        return sum((each.requests or each.n) * cost(each) for each in features) / total

    @property
    def _bill(self) -> float:
        return self._per_request(self.features, lambda each: each.baseline.cost)

    def _saving(self, features: Sequence[Assessment]) -> str:
        return saving(self._per_request(features, lambda each: each.baseline.cost - each.cost) / self._bill)

    def _warnings(self, feature: Assessment) -> Iterator[str]:
        yield from dict.fromkeys(feature.fit.warnings)
        runs = [
            run for each in feature.fit.alone[feature.fit.baseline] for run in each.row.responses.values()
        ]
        if errors := Counter(_exception_line(run.error) for run in runs if run.error):
            yield (
                f"{errors.total():,} of {count(len(runs), 'run')} raised an exception, and count as failed. "
                f"The commonest: {errors.most_common(1)[0][0]:.200}"
            )
        elif self.is_agent and not any(run.calls for run in runs):
            yield "The agent never called the model that it was given, so no candidate was measured."
        if "unreliable baseline" not in feature.doubts:
            return
        if feature.self_agreement is None:
            score = f"{feature.baseline.accuracy:.0%}"
            yield f"The baseline itself scores {score}, so any model can match it. Check how it is scored."
        else:
            yield (
                f"Asked again, the baseline agreed with itself on only {feature.self_agreement:.0%} of "
                f"{count(len(feature.second_scores), 'request')}. That is too seldom to tune on: give "
                "answers, a --checker or a better --judge."
            )

    def _why_keep(self, feature: Assessment) -> str:
        others = {arm: each for arm, each in feature.arms.items() if arm != feature.fit.baseline}
        cheaper = {arm: each for arm, each in others.items() if each.cost < feature.baseline.cost}
        if not cheaper:
            return (
                "No candidate costs less than the baseline." if others else "No other candidate has a score."
            )
        if feature.is_unchanged:
            most = max(each.n for each in cheaper.values())  # an arm that was dropped early may lead by luck
            arm = min(cheaper, key=lambda arm: (2 * cheaper[arm].n <= most, cheaper[arm].loss.value))
            what, best = f"The best cheaper candidate, {arm},", cheaper[arm]
        else:
            what, best = "The best cheaper policy", feature.policy
        loss, rows = 100 * best.loss.value, count(best.n, self.noun)
        if loss <= feature.max_loss:
            but = "that is too few to choose it on" if feature.is_unchanged else "it saves nothing"
            return f"{what} did well on {rows}, but {but}."
        return f"{what} loses {points(loss)} points on {rows}. The target is {feature.max_loss:g}."

    def _quality(self, feature: Assessment) -> str:
        loss, rows = feature.policy.loss, count(feature.n, self.noun)
        if not feature.is_agreement:
            return (
                f"It scores {feature.accuracy:.1%}, and the baseline {feature.baseline_accuracy:.1%}. "
                f"Of {rows} it loses {amount(loss.losses)} and wins {amount(loss.wins)}."
            )
        line = f"It falls short of the baseline's reply on {amount(loss.losses)} of {rows}"
        line += f", and beats it on {amount(loss.wins)}." if loss.wins else "."
        if loss.excused >= 0.05:
            line += (
                f" Asked again, the baseline would on about {amount(loss.excused)}, so those do not count."
            )
        return line

    def _to_settle(self, feature: Assessment) -> str:
        if feature.doubts[0] in _TO_SETTLE:
            return _TO_SETTLE[feature.doubts[0]]
        if feature.rows_needed is None:
            return f"The loss is so near the target that more {self.noun}s would hardly settle it."
        return (
            f"About {count(feature.rows_needed, self.noun)} in all would settle it, if they go as these did. "
            f"Tune on more, or let {'feedback' if self.is_agent else 'audits'} gather them."
        )


def _exception_line(traceback: str) -> str:
    """It need not be the last, since LangGraph adds notes below it."""
    return str([traceback, *re.findall(r"^[\w.<>]+(?:: .*)?$", traceback, re.MULTILINE)][-1])


def _loss(feature: Assessment) -> str:
    gain = " (a gain)" if feature.loss <= -0.05 else ""
    picked = ", which allows for picking from several" if feature.contenders > 1 else ""
    most = f"at most {bound(feature.loss_bound)} with {CONFIDENCE:.0%} confidence{picked}"
    return f"{points(feature.loss)} points{gain}, and {most}. The target is {feature.max_loss:g}."


def _mix(feature: Assessment) -> str:
    """Nothing, if the policy is itself the best fixed choice at its cost."""
    shares, loss = feature.mix
    if list(shares) == [feature.fit.fixed]:
        return ""
    mix = " and ".join(f"{share:.0%} {arm}" if len(shares) > 1 else arm for arm, share in shares.items())
    return f"At that cost the best fixed choice, {mix}, loses {points(loss)} points."


def _latency(feature: Assessment) -> str:
    ours, theirs = (list(map(seconds, each.seconds)) for each in (feature.proposal, feature.baseline))
    against = ", against {} and {}".format(*theirs) if theirs and feature.verdict != "keep" else ""
    parts = [f"Median {ours[0]} and 95th percentile {ours[1]}{against}."] if ours else []
    if feature.delays_streaming:
        parts.append("Streaming is delayed: a reply that may be replaced is held back until it is whole.")
    return " ".join(parts)


def _cost_of_an_audit(feature: Assessment) -> float:
    """It asks the other side and grades both ways. If they differ, the baseline is asked once more."""
    grades = [each.row.responses[each.winner].grade for each in feature.fit.final if each.winner]
    judging = 2 * fmean([(grade["usage"]["cost"] or 0) if grade else 0 for grade in grades] or [0])
    other_side = feature.baseline.cost if feature.rollout else feature.cost
    loss = feature.policy.loss
    return other_side + judging + (loss.wins + loss.losses) / loss.n * (feature.baseline.cost + judging)
