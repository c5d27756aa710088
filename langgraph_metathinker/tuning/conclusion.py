"""What `tune` concludes, in words. The terminal, `--json` and the page all take it from here."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from langgraph_metathinker.monitoring import DEFAULT_AUDIT
from langgraph_metathinker.tuning.figures import amount, count, dollars, points, saving, seconds
from langgraph_metathinker.tuning.verdicts import CONFIDENCE, Assessment

ENOUGH_ROWS = 100
LOG = "requests.db"


@dataclass(frozen=True)
class Conclusion:
    """The outcome of a run.

    Args:
        features: Those that have a verdict.
        baseline: Its name, as the user gave it.
        config: The file that was written.
        warnings: What went wrong in the run. The fitter's own warnings are added to these.
        unfinished: The run stopped early, or some rows await a retry.
        is_agent: A row is a task, and its score is the outcome of a whole run.
    """

    features: Sequence[Assessment]
    baseline: str
    config: Path
    warnings: Sequence[str] = ()
    unfinished: bool = False
    is_agent: bool = False

    @property
    def lines(self) -> list[str]:
        """All but the code, for a terminal."""
        lines = [self.headline, *(f"Warning: {each}" for each in self.all_warnings)]
        for feature in self.features:
            lines += ["", f"{feature.name}: {feature.verdict}"]
            lines += [f"  {label:<9}{text}" for label, text in self.findings(feature)]
        return [*lines, "", *self.next_steps]

    @property
    def headline(self) -> str:
        deployed, trials = self._with("deploy"), self._with("trial")
        if not self.features:
            return "No feature has a verdict yet."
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
        return f"Keep {self.baseline}: nothing cheaper is good enough."

    @cached_property
    def all_warnings(self) -> list[str]:
        warnings = list(self.warnings)
        for feature in self.features:
            own = [*feature.fit.warnings, *self._baseline_warning(feature)]
            own += _agent_warnings(feature) if self.is_agent else ()
            warnings += [f"{feature.name}: {each}" if self.features[1:] else each for each in own]
        if not self.in_dollars:
            warnings.append(
                "No prices are known, so cost is priced tokens: input + 4 × output, whatever the model's "
                "size. Give --price to compare dollars."
            )
        return list(dict.fromkeys(warnings))

    def findings(self, feature: Assessment) -> list[tuple[str, str]]:
        """A feature's lines, each with its label."""
        if feature.is_unchanged:
            return [
                ("Why", self._nothing_cheaper(feature)),
                ("Cost", f"{self.cost(feature.baseline.cost)} {self.per}, as now."),
            ]
        lines = {
            "Why": self._why_not(feature),
            "Tried" if feature.verdict == "keep" else "Policy": feature.fit.words,
            "Cost": self._cost_line(feature),
            "Loss": self._loss_line(feature),
            "Quality": self._quality_line(feature),
            "Mix": self._mix_line(feature),
            "Latency": self._latency_line(feature),
            "Next": self._trial_line(feature),
        }
        return [(label, text) for label, text in lines.items() if text]

    @property
    def next_steps(self) -> list[str]:
        """The sentences that lead up to the code."""
        changed = [each for each in self.features if each.verdict != "keep"]
        if not changed:
            return ["The app can stay as it is. To watch its spending with `metathinker status`, use:"]
        rollout = {
            "deploy": "The rollout of a `deploy` is 1, so all of its requests get the policy.",
            "trial": "The rollout of a `trial` is 0, so the baseline still answers until you raise it.",
        }
        return [
            " ".join(text for verdict, text in rollout.items() if self._with(verdict)),
            f"With a log, {DEFAULT_AUDIT:.0%} of requests are audited: the policy and the baseline both "
            f"answer, and the replies are compared. {self._audit_cost(changed)}",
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
        return {
            "features": [self._feature_json(each) for each in self.features],
            "conclusion": self.lines,
            "code": self.code,
            "warnings": self.all_warnings,
            "enough_rows": bool(self.features) and all(map(_has_enough_rows, self.features)),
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
        total = len(self.features)
        if total == 1:
            return "the tuned policy"
        if len(features) == total:
            return "every feature's policy"
        if len(features) == 1:
            return f"the policy for {features[0].name}"
        return f"the policies for {len(features)} of {total} features"

    def _mean(self, costs: Sequence[tuple[Assessment, float]]) -> float:
        """Some features' costs, spread over all of the log's requests."""
        total = sum(each.requests or each.n for each in self.features)
        return sum((each.requests or each.n) * cost for each, cost in costs) / total

    @property
    def _bill(self) -> float:
        return self._mean([(each, each.baseline.cost) for each in self.features])

    def _saving(self, features: Sequence[Assessment]) -> str:
        saved = self._mean([(each, each.baseline.cost - each.policy.cost) for each in features])
        return saving(saved / self._bill)

    def _audit_cost(self, features: Sequence[Assessment]) -> str:
        cost = DEFAULT_AUDIT * self._mean([(each, self._cost_of_an_audit(each)) for each in features])
        return (
            f"That will cost about {self.cost(cost)} {self.per}, or {cost / self._bill:.1%} of today's bill."
        )

    def _cost_of_an_audit(self, feature: Assessment) -> float:
        """It asks the other side and grades both ways. If they differ, the baseline is asked once more."""
        replies = [each.row.responses[each.winner] for each in feature.fit.final if each.winner]
        judging = fmean([(each.grade["usage"]["cost"] or 0) if each.grade else 0 for each in replies] or [0])
        other_side = feature.baseline.cost if feature.rollout else feature.policy.cost
        loss = feature.policy.loss
        return (
            other_side
            + 2 * judging
            + (loss.wins + loss.losses) / loss.n * (feature.baseline.cost + 2 * judging)
        )

    def _baseline_warning(self, feature: Assessment) -> Iterator[str]:
        if "unreliable baseline" not in feature.doubts:
            return
        if feature.self_agreement is None:
            check = (
                "the agent's function and its tracebacks" if self.is_agent else "the answers and the grading"
            )
            score = f"{feature.baseline.accuracy:.0%}"
            yield f"The baseline itself scores {score}, so any model can match it. Check {check}."
        else:
            yield (
                f"Asked again, the baseline agreed with itself on only {feature.self_agreement:.0%} of "
                f"{count(len(feature.second_scores), 'request')}. That is too seldom to tune on: give "
                "answers, a --checker or a better --judge."
            )

    def _nothing_cheaper(self, feature: Assessment) -> str:
        cheaper = {arm: each for arm, each in feature.arms.items() if each.cost < feature.baseline.cost}
        cheaper.pop(feature.fit.baseline, None)
        if not cheaper:
            return "No candidate costs less than the baseline."
        # An arm that was dropped early may lead by luck.
        most = max(each.n for each in cheaper.values())
        arm = min(
            (arm for arm in cheaper if 2 * cheaper[arm].n > most), key=lambda arm: cheaper[arm].loss.value
        )
        loss, rows = 100 * cheaper[arm].loss.value, count(cheaper[arm].n, self.noun)
        if loss <= feature.max_loss:
            return f"{arm} costs less and did as well on {rows}, but that is too little to choose it on."
        return (
            f"The best of the cheaper candidates, {arm}, loses {points(loss)} points on {rows}. "
            f"The target is {feature.max_loss:g}."
        )

    def _why_not(self, feature: Assessment) -> str:
        if feature.verdict != "keep":
            return ""
        if feature.loss > feature.max_loss:
            return f"On {self.noun}s left out of its fit, the best policy loses more than the target."
        return "The best policy saves nothing."

    def _cost_line(self, feature: Assessment) -> str:
        change = f"{saving(feature.saving)} less" if feature.saving > 0 else f"{abs(feature.saving):.0%} more"
        ours, theirs = self.cost(feature.policy.cost), self.cost(feature.baseline.cost)
        return f"{change}: {ours} {self.per}, against {theirs}."

    def _loss_line(self, feature: Assessment) -> str:
        gain = " (a gain)" if feature.loss <= -0.05 else ""
        picked = ", which allows for picking from several" if feature.contenders > 1 else ""
        bound = f"at most {points(feature.loss_bound)} with {CONFIDENCE:.0%} confidence{picked}"
        return f"{points(feature.loss)} points{gain}, and {bound}. The target is {feature.max_loss:g}."

    def _quality_line(self, feature: Assessment) -> str:
        loss, rows = feature.policy.loss, count(feature.n, self.noun)
        if not feature.is_agreement:
            return (
                f"It scores {feature.policy.accuracy:.1%}, and the baseline {feature.baseline.accuracy:.1%}. "
                f"Of {rows} it loses {amount(loss.losses)} and wins {amount(loss.wins)}."
            )
        if not (loss.losses or loss.wins):
            return f"It agrees with the baseline on every one of {rows}."
        line = f"It falls short of the baseline's reply on {amount(loss.losses)} of {rows}"
        line += f", and beats it on {amount(loss.wins)}." if loss.wins else "."
        if loss.excused >= 0.05:
            line += (
                f" Asked again, the baseline would on about {amount(loss.excused)}, so those do not count."
            )
        return line

    def _mix_line(self, feature: Assessment) -> str:
        shares, loss = feature.mix
        if feature.fit.fixed in shares and len(shares) == 1:
            return "At that cost, no other candidate or random mix of two does better."
        mix = " and ".join(f"{share:.0%} {arm}" if len(shares) > 1 else arm for arm, share in shares.items())
        return f"At that cost the best fixed choice, {mix}, loses {points(loss)} points."

    def _latency_line(self, feature: Assessment) -> str:
        ours, theirs = (list(map(seconds, each.seconds)) for each in (feature.policy, feature.baseline))
        against = ", against {} and {}".format(*theirs) if theirs else ""
        parts = [f"Median {ours[0]} and 95th percentile {ours[1]}{against}."] if ours else []
        if feature.fit.delays_streaming:
            parts.append("Streaming is delayed: a reply that may be replaced is held back until it is whole.")
        return " ".join(parts)

    def _trial_line(self, feature: Assessment) -> str:
        if feature.verdict != "trial":
            return ""
        match feature.doubts[0]:
            case "partial":
                return "Some rows are not scored yet. Run the same command again."
            case "unreliable baseline":
                return "These figures prove little: see the warning about the baseline."
            case "tool loop":
                return (
                    "This is a tool loop, and matching its steps does not show that tasks get done. "
                    "Score whole runs with `tune --agent`, or raise the rollout a little and send feedback."
                )
        if feature.rows_needed is None:
            return f"The loss is so near the target that more {self.noun}s would hardly settle it."
        return (
            f"About {count(feature.rows_needed, self.noun)} in all would settle it, if they go as these did. "
            f"Tune on more, or let {'feedback' if self.is_agent else 'audits'} gather them."
        )

    def _feature_json(self, feature: Assessment) -> dict[str, Any]:
        """With `keep`, every figure is the baseline's."""
        is_kept = feature.verdict == "keep"
        shown = feature.baseline if is_kept else feature.policy
        shares, mix_loss = feature.mix
        return {
            "name": feature.name,
            "n": feature.n,
            "verdict": feature.verdict,
            "candidates": feature.candidates,
            "accuracy": feature.accuracy,
            "cost": feature.cost,
            "baseline_accuracy": feature.baseline_accuracy,
            "baseline_cost": feature.baseline_cost,
            "loss": 0 if is_kept else feature.loss,
            "loss_bound": 0 if is_kept else feature.loss_bound,
            "wins": shown.loss.wins,
            "losses": shown.loss.losses,
            "excused": shown.loss.excused,
            "rows_needed": feature.rows_needed,
            "self_agreement": feature.self_agreement,
            "mix": None if is_kept else {"shares": shares, "loss": mix_loss},
            "median_seconds": shown.seconds[0] if shown.seconds else None,
            "slow_seconds": shown.seconds[1] if shown.seconds else None,
            "delays_streaming": not is_kept and feature.fit.delays_streaming,
            "dropped": [{"candidate": arm, **drop._asdict()} for arm, drop in feature.dropped.items()],
        }


def _agent_warnings(feature: Assessment) -> Iterator[str]:
    runs = [run for each in feature.fit.alone[feature.fit.baseline] for run in each.row.responses.values()]
    if errors := Counter(run.error.strip().splitlines()[-1] for run in runs if run.error):
        yield (
            f"{errors.total():,} of {count(len(runs), 'run')} raised an exception, and count as failed. "
            f"The commonest: {errors.most_common(1)[0][0]:.200}"
        )
    elif not any(run.calls for run in runs):
        yield "The agent never called the model that it was given, so no candidate was measured."


def _has_enough_rows(feature: Assessment) -> bool:
    """The rounds may settle on the baseline long before the rows run out."""
    return (feature.requests or feature.n if feature.is_unchanged else feature.n) >= ENOUGH_ROWS
