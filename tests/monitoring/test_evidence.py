import random
from collections import Counter

import pytest

from langgraph_metathinker.monitoring.evidence import Detector, bounded_mean
from langgraph_metathinker.monitoring.guard import Feedback


def losses(rng, count, loss, noise=0.0):
    return rng.choices([1, -1, 0], [loss + noise, noise, 1 - loss - 2 * noise], k=count)


def is_alarmed(*stretches):
    detector = Detector(0.01, 0.04)
    for observations in stretches:
        detector.observe(observations)
    return detector.is_alarmed


@pytest.mark.parametrize("noise", [0, 0.02, 0.2])
def test_a_loss_right_at_the_limit_seldom_raises_the_alarm(noise):
    rng = random.Random(0)
    assert sum(is_alarmed(losses(rng, 200, 0.01, noise)) for _ in range(300)) <= 0.05 * 300


@pytest.mark.parametrize("healthy", [0, 100, 1000])
def test_a_large_loss_is_found_within_30_audits_whenever_it_begins(healthy):
    rng = random.Random(0)
    assert sum(is_alarmed([0] * healthy, losses(rng, 30, 0.4)) for _ in range(40)) >= 37


def test_a_long_run_of_wins_does_not_hide_a_change():
    rng = random.Random(0)
    assert is_alarmed(losses(rng, 3000, -0.05, 0.1), losses(rng, 150, 0.4, 0.05))


def test_the_bound_holds_though_it_is_looked_at_again_and_again():
    rng, misses = random.Random(0), 0
    for _ in range(40):
        seen = losses(rng, 400, 0.05, 0.1)
        misses += any(bounded_mean(Counter(seen[:n])).high < 0.05 for n in range(10, 401, 10))
    assert misses <= 4


def test_the_bound_closes_in_on_the_mean():
    few, many = bounded_mean(Counter({0: 30})), bounded_mean(Counter({0: 400}))
    assert few.high > 0.05 > 0.01 > many.high > 0 > many.low
    assert bounded_mean(Counter({1: 5})).high == 1


def test_feedback_compares_the_groups_fairly_when_one_is_much_larger():
    feedback = Feedback()
    for _ in range(3):
        for score in (1, 1, 1, 0):
            feedback.add("tuned", score)
        feedback.add("control", 1)
    assert feedback.losses == [0.25] * 3
