"""The bound on a loss. Simulations are seeded, and allow for their own noise."""

import random
from statistics import fmean

import pytest
from pytest import approx

from langgraph_metathinker.tuning.loss import Loss, Pair
from tests.tuning.simulated import KINDS_OF_ROWS, no_gold

RUNS = 150
# Ninety percent, less two standard errors of so many runs.
COVERED = 0.85


@pytest.mark.parametrize(("sample", "truth"), KINDS_OF_ROWS.values(), ids=KINDS_OF_ROWS)
def test_the_bound_covers_the_true_loss_and_the_estimate_is_unbiased(sample, truth):
    rng = random.Random(0)
    losses = [Loss(sample(rng)) for _ in range(RUNS)]
    assert fmean(each.at_most(0.9) >= truth for each in losses) >= COVERED
    assert fmean(each.value for each in losses) == approx(truth, abs=0.015)


def test_two_equal_models_with_no_gold_are_seldom_called_different():
    rng = random.Random(1)
    losses = [Loss(no_gold(rng, 200)) for _ in range(RUNS)]
    assert fmean(not each.at_least(0.975) <= 0 <= each.at_most(0.975) for each in losses) <= 0.06


@pytest.mark.parametrize(("lost", "exact"), [(0, 0.0228), (1, 0.0383), (10, 0.1499)])
def test_for_single_rows_it_is_clopper_and_pearsons_bound(lost, exact):
    loss = Loss([Pair(str(i), i >= lost, 1) for i in range(100)])
    assert loss.at_most(0.9) == approx(exact, rel=0.04)


def test_turns_of_one_conversation_are_not_separate_evidence():
    assert Loss([Pair(str(i // 10), 1, 1) for i in range(300)]).at_most(0.9) == approx(0.074, rel=0.05)


def test_wins_and_losses_add_up_to_the_points():
    loss = Loss([Pair("a", 0, 1), Pair("b", 0.25, 0.75), Pair("c", 1, 0.75), Pair("d", 1, 1)])
    assert (loss.losses, loss.wins, loss.excused, loss.value) == (1.5, 0.25, 0, 1.25 / 4)


def test_rows_on_which_the_baseline_also_differs_from_itself_are_excused():
    failed = [Pair(f"f{i}", 0, 1, True, second) for i, second in enumerate([0, 1, None, None])]
    passed = [Pair(f"p{i}", 1, 1, True, 1 if i < 2 else None) for i in range(6)]
    loss = Loss(failed + passed)
    assert (loss.losses, loss.excused, loss.value) == approx((4, 2, 0.2))


def test_with_no_second_reply_nothing_is_excused_and_nothing_is_shown_to_be_poor():
    loss = Loss([Pair(str(i), i % 2, 1, True) for i in range(100)])
    assert (loss.value, loss.at_least(0.95) < 0) == (0.5, True)


def test_the_rows_that_would_settle_it_do():
    def pairs(n):
        return [Pair(str(i), i % 100 != 0, 1) for i in range(n)]

    needed = Loss(pairs(100)).rows_to_show(0.015, 0.9)
    assert Loss(pairs(needed // 200 * 100)).at_most(0.9) > 0.015
    assert Loss(pairs(needed // 100 * 100 + 100)).at_most(0.9) <= 0.015
    assert Loss(pairs(100)).rows_to_show(0.01, 0.9) is None
