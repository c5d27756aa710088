"""Verdicts and their wording, on rows whose truth is known."""

import json
import random
import re
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
from pytest import approx

from langgraph_metathinker.budget import NO_USAGE
from langgraph_metathinker.tuning.conclusion import Conclusion
from langgraph_metathinker.tuning.figures import bound
from tests.tuning.simulated import BIG, agrees_with_itself, always, assessed, many_alike, misses, rows_of


def pair_of(small, n=300, baseline=always, cost=0.001, **more):
    return rows_of(n, {"x:small": (small, cost), BIG: (baseline, 0.01)}, **more)


def concluded(*features, **more):
    return Conclusion(features, BIG, Path("tuned/metathinker.toml"), **more)


def said(*features, **more):
    return "\n".join(concluded(*features, **more).lines)


@pytest.mark.parametrize(
    ("rows", "options", "verdict"),
    [
        (pair_of(always), {}, "deploy"),
        (pair_of(always, baseline=agrees_with_itself), {}, "deploy"),
        (pair_of(misses(50)), {"max_loss": 5}, "deploy"),
        (pair_of(always, n=100), {}, "trial"),
        (pair_of(always, turns=10), {}, "trial"),
        (pair_of(always), {"is_tool_loop": True}, "trial"),
        (pair_of(always), {"is_partial": True}, "trial"),
        (pair_of(misses(50)), {}, "keep"),
        (pair_of(misses(2)), {}, "keep"),
        (pair_of(always, cost=0.02), {}, "keep"),
        (pair_of(always, cost=0.00999), {}, "keep"),
    ],
)
def test_the_verdict(rows, options, verdict):
    found = assessed(rows, **options)
    assert (found.verdict, found.rollout) == (verdict, verdict == "deploy")
    assert found.candidates == [BIG if verdict == "keep" else "x:small"]
    assert found.cost == approx(0.01 if verdict == "keep" else 0.001)
    assert ("Deploy" in said(found)) == (verdict == "deploy")


@pytest.mark.parametrize(
    ("baseline", "warning"),
    [
        (lambda i: False, "The baseline itself scores 0%"),
        (lambda i: None if i % 3 == 0 else False, "agreed with itself on only 0% of 200 requests"),
    ],
)
def test_matching_a_baseline_that_fails_everything_proves_nothing(baseline, warning):
    found = assessed(pair_of(lambda i: False, baseline=baseline), max_loss=3)
    assert found.verdict == "trial"
    assert warning in said(found)


def test_a_baseline_that_varies_is_not_held_against_a_candidate_that_varies_as_much():
    rows = pair_of(misses(10), baseline=lambda i: misses(10)(i) if i % 3 == 2 else None)
    found = assessed(rows)
    assert (found.loss, found.self_agreement, found.accuracy) == approx((0, 0.9, 0.9))
    assert "on 30 of 300 requests. Asked again, the baseline would on about 30" in said(found)


def test_the_bound_holds_for_a_winner_that_was_picked_from_many():
    rng = random.Random(0)
    found = [assessed(many_alike(rng, 120, 12, loss=0.06), max_loss=3) for _ in range(30)]
    picked = [each for each in found if not each.is_unchanged]
    naive = fmean(each.arms[each.fit.fixed].loss.at_most(0.9) >= 0.06 for each in picked)
    assert fmean(each.loss_bound >= 6 for each in picked) >= 0.9 > naive


def test_wins_and_losses_add_up_to_the_points_beside_them():
    found = assessed(pair_of(misses(10), baseline=misses(12)), max_loss=5)
    (row,) = json.loads(json.dumps(concluded(found).as_json()))["features"]
    assert row["loss"] == approx(100 * (row["losses"] - row["wins"] - row["excused"]) / row["n"])
    assert row["loss"] == approx(100 * (row["baseline_accuracy"] - row["accuracy"]))
    assert "1.7 points, and at most" in said(found)
    assert "It scores 90.0%, and the baseline 91.7%. Of 300 requests it loses 25 and wins 20." in said(found)


def test_a_trial_says_how_many_rows_would_settle_it():
    needed = int(
        re.search(r"About (\d+) requests in all would settle it", said(assessed(pair_of(always, n=60))))[1]
    )
    assert [assessed(pair_of(always, n=n)).verdict for n in (int(0.8 * needed), needed)] == [
        "trial",
        "deploy",
    ]


def test_the_headline_weighs_features_by_their_traffic():
    lines = concluded(
        assessed(pair_of(always), requests=5000),
        assessed(pair_of(always, n=50), name="search", requests=1000),
        assessed(pair_of(misses(2)), name="extract", requests=4000),
    ).lines
    assert lines[0] == (
        "Deploy x:small for triage: it saves 45% of the bill against x:big, and 54% if the trial passes."
    )
    assert {"triage: deploy", "search: trial", "extract: keep"} < set(lines)
    assert "x:small, loses 50.0 points on 12 requests" in "\n".join(lines)


def test_audits_are_costed_with_their_judge():
    grade = {"by": "judge", "reason": "", "usage": {**NO_USAGE, "cost": 0.005}}
    assert "on 2% of requests, for about 4.0% of today's bill" in said(assessed(pair_of(always, grade=grade)))


def test_a_cascade_is_set_beside_the_mix_and_says_that_it_delays_streaming(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # so that no encoder is downloaded

    def with_confidence(row):
        small = row.responses["x:small"]
        small = replace(small, stated_confidence=0.99 if small.correct else 0.3, asked_confidence=True)
        return replace(row, responses={**row.responses, "x:small": small})

    rows = list(map(with_confidence, pair_of(misses(5), seconds=1)))
    text = said(assessed(rows, routing=True))
    assert "70% less: $3.00 per 1,000 requests, against $10.00." in text
    assert "78% x:small and 22% x:big, loses 15.6 points" in text
    assert "Median 1.0s and 95th percentile 2.0s, against 1.0s and 1.0s. Streaming is delayed" in text


def test_a_baseline_with_no_rival_is_not_said_to_have_beaten_one():
    lines = concluded(assessed(rows_of(20, {BIG: (always, 0.01)})), warnings=["No verdicts."]).lines
    assert lines[:2] == ["Keep x:big: nothing else was measured.", "Warning: No verdicts."]


def test_a_bound_just_over_the_target_is_not_rounded_into_it():
    assert list(map(bound, [5.01, 5, -0.26])) == ["5.1", "5.0", "−0.2"]
