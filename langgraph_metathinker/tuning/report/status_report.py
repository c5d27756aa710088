"""Put a request log's status into words, the same in the terminal and on the page."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path

from langgraph_metathinker.monitoring.guard import FINDINGS
from langgraph_metathinker.monitoring.overview import FeatureStatus, Loss, Status
from langgraph_metathinker.tuning.figures import count, dollars, points, shares

COLUMNS = ("Feature", "State", "Requests", "Saved", "Loss (bound)", "Seconds", "Faults", "Answered by")
LEGEND = (
    "Saved is net of audits. Loss is in points, with a 90% bound. Seconds are the median and the slowest 5%."
)
_RUNNING = ("live", "trial", "shadow")
_MOST_NAMES = 5
_MOST_LINES = 6


def headline(status: Status) -> str:
    """What was spent, what was saved, and whether quality holds."""
    if not status.requests:
        return f"The log has no requests{f' since {_when(status.since)}' if status.since else ' yet'}."
    requests = count(status.requests, "request")
    if status.cost is None:
        return f"Served {requests} with models whose price is unknown; {_quality(status.features)}."
    spent = f"Spent {dollars(status.cost)} on {requests}"
    if status.saving is None or not status.baseline_cost:
        return f"{spent}, with no price for the baseline to compare; {_quality(status.features)}."
    amount = f"{dollars(abs(status.saving))} ({abs(status.saving) / status.baseline_cost:.0%})"
    audits = f"{dollars(status.audit_cost)} for audits" if status.audit_cost else ""
    if status.saving > 0:
        saved = f" and saved {amount}{audits and f' net of {audits}'}"
    elif status.saving < 0:
        saved = f", {amount} more than the baseline would have{audits and f', with {audits}'}"
    else:
        saved = " and saved nothing"
    return f"{spent}{saved}; {_quality(status.features)}."


def cells(feature: FeatureStatus) -> list[str]:
    """A feature's line, under `COLUMNS`."""
    loss, saving, whole = _main_loss(feature), feature.saving, feature.baseline_cost
    return [
        feature.name,
        f"trial {100 * (feature.rollout or 0):g}%" if feature.state == "trial" else feature.state,
        f"{feature.requests:,}",
        f"{round(100 * saving / whole)}%" if saving is not None and whole else "–",
        f"{points(loss.loss)} ({points(loss.high)})" if loss else "–",
        f"{feature.median_seconds:.2f} / {feature.slow_seconds:.2f}",
        f"{feature.faults:,}",
        shares(feature.candidates) if feature.candidates else "–",
    ]


def advice(status: Status, log: str) -> list[str]:
    """What happened and what to do next, the most pressing first. `log` is what `--log` takes."""
    ranked = sorted(status.features, key=lambda each: (each.state != "reverted", not each.is_shown_good))
    lines = [f"{each.name}: {' '.join(told)}" for each in ranked if (told := list(_story(each, log)))]
    if waiting := [each for each in _unproven(status.features) if _main_loss(each)]:
        lines.append(f"It is too soon to show that the loss on {_names(waiting)} is within the target.")
    if status.audit_cost and status.saving is not None and abs(status.saving) < status.audit_cost:
        lines.append("Audits took most or all of the saving. Lower `audit` once you have seen enough.")
    if unknown := [each for each in status.features if each.state == "unknown"]:
        lines.append(
            f"The config does not know {_names(unknown)}, so the baseline answered "
            f"{count(sum(each.requests for each in unknown), 'request')} with no saving. To cover that "
            "traffic, run tune on a log that has it."
        )
    if status.dropped:
        lost = " and ".join(count(n, kind.removesuffix("s")) for kind, n in sorted(status.dropped.items()))
        lines.append(
            f"The log dropped {lost}, which these figures leave out. The app's own warnings say why: "
            "a database that was down or full, or more audits than the models could answer."
        )
    if status.unpriced:
        lines.append(
            f"The saving leaves out {count(status.unpriced, 'request')} with no known price. "
            "Give each candidate a `price`."
        )
    if status.unmatched_scores:
        lines.append(
            f"No logged request matches {count(status.unmatched_scores, 'feedback score')}. "
            'Check that the app sends reasoning["id"] to this log.'
        )
    return lines


def write_status_page(status: Status, log: str, path: Path) -> None:
    # Matplotlib takes a second to load, and the terminal does not need it.
    from langgraph_metathinker.tuning.report.plots import as_data_url, day_plot
    from langgraph_metathinker.tuning.report.rendering import write_html

    days = [(date.fromisoformat(each.day), each) for each in status.days]
    spending = {
        label: [(day, amount) for day, each in days if (amount := getattr(each, name)) is not None]
        for label, name in (("Spent", "cost"), ("At the baseline", "baseline_cost"))
    }
    ranked = sorted(status.features, key=lambda each: (each.state != "reverted", -each.audits))
    losses = {
        name: [(day, each.audited_loss[name]) for day, each in days if name in each.audited_loss]
        for name in (feature.name for feature in ranked[:_MOST_LINES])
    }
    requests = {"Requests": [(day, float(each.requests)) for day, each in days]}
    plots = {}
    for title, unit, series in (
        ("Cost by day, audits included", "Dollars", spending),
        ("Loss in each day's audits", "Points", losses),
        ("Requests by day", "Requests", requests),
    ):
        if lines := {label: line for label, line in series.items() if line}:
            plots[title] = as_data_url(day_plot(lines, title=title, y_label=unit, dollars=series is spending))
    write_html(
        path,
        "status.html",
        status=status,
        headline=headline(status),
        advice=advice(status, log),
        columns=COLUMNS,
        rows=[(feature, cells(feature)) for feature in status.features],
        legend=LEGEND,
        plots=plots,
    )


def _quality(features: Sequence[FeatureStatus]) -> str:
    reverted = [each for each in features if each.state == "reverted"]
    running = [each for each in features if each.state in _RUNNING]
    good = [each for each in running if each.is_shown_good]
    doubted = [each for each in running if each.is_doubted]
    unproven = _unproven(features)
    clauses = {
        "{} went back to the baseline": reverted,
        "quality looks worse on {}": doubted,
        "quality holds" if good == running and not reverted else "quality holds on {}": good,
        "no loss past the target is shown on {} so far": [each for each in unproven if _main_loss(each)],
        "quality is not yet measured on {}": [each for each in unproven if not _main_loss(each)],
    }
    parts = [clause.format(_names(named)) for clause, named in clauses.items() if named]
    return ", and ".join(parts) or "no feature has a tuned policy, so quality is the baseline's"


def _unproven(features: Sequence[FeatureStatus]) -> list[FeatureStatus]:
    return [
        each for each in features if each.state in _RUNNING and not (each.is_shown_good or each.is_doubted)
    ]


def _story(feature: FeatureStatus, log: str) -> Iterator[str]:
    if revert := feature.revert:
        yield f"Back on the baseline since {_when(revert['time'])}, when {FINDINGS[revert['cause']]}."
        if revert["cause"] == "audits":
            audits = "its" if revert["latest"] == revert["audits"] else "its last"
            yield f"The policy was the odd one out in {revert['lost']} of {audits} {revert['latest']} audits."
        yield from _feedback(feature)
        command = shlex.join(["metathinker", "lift", feature.name, "--log", log])
        yield f"Run tune again for a new config, or once the cause is fixed, run `{command}`."
        return
    if feature.state not in _RUNNING:
        return
    target = f"its target of {feature.max_loss:g} point{'s' * (feature.max_loss != 1)}"
    saving = feature.policy_saving
    if feature.is_shown_good:
        if feature.state == "live":
            return
        saves = f", and the policy costs {saving:.0%} less" if saving else ""
        yield f"The loss is shown to be within {target}{saves}. You can raise its `rollout` in the config."
    elif feature.is_doubted:
        yield f"The loss looks larger than {target}. If that goes on, the guard will revert it."
    elif saving is not None and saving <= 0:
        yield f"The policy saved nothing in {count(feature.audits, 'audit')}."
    elif not _main_loss(feature):
        yield "Nothing has measured its quality yet. Raise `audit` to get there sooner."
    elif saving and feature.state == "shadow":
        yield f"The policy would cost {saving:.0%} less."
    if feature.allowance:
        yield (
            f"The guard allows {feature.allowance:.1f} more points of difference from the baseline, "
            "which cost no accuracy when it was tuned."
        )
    if feature.failed_audits:
        yield f"A fault in a model or the judge ended {count(feature.failed_audits, 'audit')} with no grade."
    yield from _feedback(feature)
    if feature.is_tool_loop and not feature.feedback_loss:
        yield "Only feedback can clear a tool loop: send scores, with `rollout` between 0 and 1."


def _feedback(feature: FeatureStatus) -> Iterator[str]:
    sides = {"tuned": "the policy", "control": "the baseline"}
    scored = [
        f"{each['score']:.2f} on {sides[group]} ({count(each['conversations'], 'conversation')})"
        for group, each in feature.feedback.items()
    ]
    if scored:
        yield f"Feedback averages {' and '.join(scored)}."


def _main_loss(feature: FeatureStatus) -> Loss | None:
    """Feedback's where it decides, as for a tool loop, and otherwise the audits'."""
    audited, scored = feature.audited_loss, feature.feedback_loss
    if audited and scored and not feature.is_tool_loop:
        if feature.revert:
            return scored if feature.revert["cause"] == "feedback" else audited
        return min(audited, scored, key=lambda loss: loss.high)
    return scored or audited


def _names(features: Sequence[FeatureStatus]) -> str:
    names = [each.name for each in features]
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1:,} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _when(moment: str) -> str:
    return f"{moment[:16].replace('T', ' ')} UTC"
