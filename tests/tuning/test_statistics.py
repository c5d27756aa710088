import random

import pytest
from pytest import approx

from langgraph_metathinker.tuning.statistics import (
    expected_calibration_error,
    frontier,
    paired_difference,
    proportion,
)


# Newcombe's worked examples of the score interval (Statistics in Medicine, 1998).
@pytest.mark.parametrize(
    ("right", "n", "low", "high"), [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718)]
)
def test_wilson_interval(right, n, low, high):
    assert proportion([True] * right + [False] * (n - right)) == approx((right / n, low, high), abs=1e-4)


@pytest.mark.parametrize(("n", "wins", "losses"), [(30, 0.1, 0.05), (200, 0.2, 0.1)])
def test_the_paired_interval_covers_the_truth(n, wins, losses):
    draw, covered = random.Random(0), 0
    for _ in range(1000):
        pairs = draw.choices(
            [(True, False), (False, True), (True, True)], [wins, losses, 1 - wins - losses], k=n
        )
        gain = paired_difference(*zip(*pairs, strict=True))
        covered += gain.low <= wins - losses <= gain.high
    assert 930 <= covered <= 990


def test_no_disagreement_still_leaves_doubt():
    gain = paired_difference([True] * 10, [True] * 10)
    assert gain.low < gain.value == 0 < gain.high


def test_calibration_error_weighs_bins_by_size():
    assert expected_calibration_error([0.75] * 4, [True, True, True, False]) == 0
    assert expected_calibration_error([1, 1, 1, 0.2], [True, True, False, False]) == approx(
        0.75 / 3 + 0.25 * 0.2
    )


def test_the_frontier_drops_what_costs_more_for_no_more():
    assert frontier([(5, 0.9), (1, 0.5), (1, 0.6), (3, 0.6), (9, 0.8)]) == [(1, 0.6), (5, 0.9)]
