from dataclasses import replace

import pytest

from langgraph_metathinker.tuning.rounds import FIRST_ROUND, Rounds
from tests.tuning.simulated import BIG, agrees_with_itself, always, misses, rows_of

N = 300


def play(rows, max_loss=2, **options):
    """The rounds, how many rows each arm had in the end, and what each round asked for."""
    rounds = Rounds(list(rows[-1].responses), BIG, len(rows), max_loss=max_loss, **options)
    asked, history = {}, []
    while wanted := rounds.next(rows):
        asked |= wanted
        history.append(wanted)
    return rounds, asked, history


def reasons(rounds):
    return {arm: drop.reason for arm, drop in rounds.dropped.items()}


@pytest.mark.parametrize("baseline", [always, agrees_with_itself])
def test_only_the_cheapest_that_is_good_enough_gets_every_row(baseline):
    arms = {"poor": (misses(2), 0.1), "good": (always, 1), "dear": (always, 4), BIG: (baseline, 10)}
    rounds, asked, _ = play(rows_of(N, arms))
    assert (rounds.survivors, reasons(rounds)) == (["good", BIG], {"poor": "too poor", "dear": "dearer"})
    assert (asked["good"], asked[BIG], asked["dear"]) == (N, N, FIRST_ROUND)
    assert rounds.dropped["poor"].n == asked["poor"] < N / 4
    assert rounds.dropped["dear"].words == "It costs 4.0 times as much as good, which looks good enough."
    assert rounds.contenders == 1


def test_a_dearer_arm_comes_back_when_the_cheap_one_falls_short():
    arms = {"lucky": (lambda i: i < 50 or i % 2, 1), "sound": (always, 4), BIG: (always, 10)}
    rounds, asked, history = play(rows_of(N, arms))
    assert "sound" not in history[1]
    assert (reasons(rounds), asked["sound"]) == ({"lucky": "too poor"}, N)


def test_the_baseline_is_spared_once_nothing_else_is_left():
    rounds, asked, _ = play(rows_of(N, {"poor": (misses(2), 1), "dear": (always, 20), BIG: (always, 10)}))
    assert (rounds.survivors, asked[BIG]) == ([BIG], FIRST_ROUND)
    assert rounds.dropped["dear"].words == "It costs 2.0 times as much as the baseline."


def test_a_poor_arm_stays_as_a_rung_only_if_a_cascade_could_save_with_it():
    arms = {
        "rung": (misses(4), 1),
        "outdone": (misses(2), 2),
        "useless": (lambda i: False, 0.1),
        "too dear": (misses(4), 9),
        BIG: (always, 10),
    }
    rounds, asked, _ = play(rows_of(N, arms), cascades=True)
    assert (rounds.survivors, asked["rung"]) == (["rung", BIG], N)


@pytest.mark.parametrize("options", [{"exhaustive": True}, {"max_loss": None}])
def test_everything_can_be_run(options):
    rounds, _, history = play(rows_of(N, {"poor": (misses(2), 1), BIG: (always, 10)}), **options)
    assert (history, rounds.dropped) == ([{"poor": N, BIG: N}], {})


def test_without_prices_no_arm_is_dearer():
    rounds, asked, _ = play(rows_of(N, {"a": (always, None), "b": (always, None), BIG: (always, None)}))
    assert (rounds.dropped, set(asked.values())) == ({}, {N})


def test_a_pick_among_arms_of_one_price_counts_them_all():
    assert play(rows_of(60, dict.fromkeys("abcde", (misses(60), 1)) | {BIG: (always, 10)}))[0].contenders == 5


def test_faults_are_no_losses():
    rows = rows_of(N, {"flaky": (always, 1), BIG: (always, 10)})
    rows[:-1:2] = [replace(row, responses={BIG: row.responses[BIG]}) for row in rows[:-1:2]]
    assert play(rows)[0].survivors == ["flaky", BIG]


@pytest.mark.parametrize("down", ["small", BIG])
def test_an_arm_that_never_replies_is_not_asked_on_every_row(down):
    rows = rows_of(N, {"small": (always, 1), BIG: (always, 10)})
    rows[:-1] = [
        replace(row, responses={k: v for k, v in row.responses.items() if k != down}) for row in rows[:-1]
    ]
    rounds, asked, _ = play(rows)
    assert (set(asked.values()), rounds.dropped) == ({FIRST_ROUND}, {})


def test_replies_that_were_stored_earlier_do_not_change_the_decisions():
    rows = rows_of(N, {"a": (misses(9), 1), "b": (misses(70), 2), "c": (always, 3), BIG: (always, 10)})
    rounds, asked, history = Rounds(["a", "b", "c"], BIG, N, max_loss=2), {}, []
    while wanted := rounds.next(
        [
            replace(row, responses={arm: row.responses[arm] for arm in asked if i < asked[arm]})
            for i, row in enumerate(rows)
        ]
    ):
        asked |= wanted
        history.append(wanted)
    assert history == play(rows)[2]


def test_a_baseline_alone_is_measured():
    assert play(rows_of(30, {BIG: (always, 10)}))[1] == {BIG: 30}
