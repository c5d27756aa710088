"""The fitter on an app's requests. The replies are made up, so the truth is known."""

import random
from dataclasses import replace
from statistics import fmean

import pytest
from langchain_core.messages import HumanMessage, SystemMessage

from langgraph_metathinker import ChatMetaThinker, Router
from langgraph_metathinker.selection.routers.router import write_router
from langgraph_metathinker.tuning.fitting import fitter
from langgraph_metathinker.tuning.fitting.cases import make_cases
from langgraph_metathinker.tuning.fitting.fitter import Target, fit
from langgraph_metathinker.tuning.fitting.validation import folds
from langgraph_metathinker.tuning.loss import Loss, pair
from tests.selection.apps import SYSTEM, by_luck, classifier, reply, rows_of, runaway
from tests.selection.ladders import candidates, response


@pytest.fixture(autouse=True)
def no_encoder(request, monkeypatch):
    """As in an install without the `router` extra."""

    def missing(name):
        raise ImportError(name)

    if "encoder" not in request.fixturenames:
        monkeypatch.setattr(fitter, "load_encoder", missing)


def mean(played, figure):
    return fmean(getattr(each, figure) for each in played)


def deployed(fitted, tmp_path, question="Ticket 1", **responses):
    write_router(fitted.router, tmp_path / "router.json")
    given = candidates(**responses)
    model = ChatMetaThinker(candidates=given, selector=Router(tmp_path / "router.json"))
    return model.invoke([SystemMessage(SYSTEM), HumanMessage(question)]), [each.model.calls for each in given]


def test_a_classifier_that_knows_when_it_is_unsure_saves_most_of_the_bill(tmp_path):
    fitted = fit(rows_of(300, classifier), Target(), baseline="large")
    assert (fitted.candidates, fitted.delays_streaming) == (("large", "small"), True)
    assert fitted.words == "Start with small. If a reply looks doubtful, ask large."
    assert mean(fitted.held_out, "score") == 1
    assert mean(fitted.final, "cost") < 0.25 * mean(fitted.alone["large"], "cost")

    sure, (small, large) = deployed(fitted, tmp_path, small="bug\nConfidence: 98", large="other")
    assert (sure.text, large, "Confidence" in str(small[0]["messages"])) == ("bug", [], True)
    unsure, (_, large) = deployed(fitted, tmp_path, small="other\nConfidence: 60", large="bug")
    assert (unsure.text, [each.text for each in large[0]["messages"]]) == ("bug", [SYSTEM, "Ticket 1"])


@pytest.mark.parametrize("text", ["bug", '{"label": "bug"}', "It is a bug, since the page fails to load."])
def test_it_starts_with_the_dear_model_and_falls_down_from_runaway_thinking(tmp_path, text):
    fitted = fit(rows_of(200, runaway(text)), Target(), baseline="large")
    cap, baseline = fitted.router.cascade.caps["large"], fitted.alone["large"]
    assert (900 <= cap < 5000, fitted.words.startswith("Start with large. Cut large off at")) == (True, True)
    assert mean(fitted.held_out, "score") >= mean(baseline, "score")
    assert mean(fitted.held_out, "cost") < 0.3 * mean(baseline, "cost")

    message, (small, large) = deployed(fitted, tmp_path, small=text, large=response("large", "", 30_000))
    assert (message.text, large[0]["max_tokens"], small[0]["max_tokens"]) == (text, cap, None)


def test_a_length_that_hardly_varies_is_not_routed_by():
    """A wrong reply is two characters and one token longer, and so is any reply with a longer id."""

    def respond(chance):
        right = '{"city": "Oslo", "id": 123}'
        small = (right, 1, 14) if chance.random() < 0.7 else (right.replace("Oslo", "Bergen"), 0, 15)
        return {"small": reply("small", *small), "large": reply("large", right, 1, 14)}

    assert fit(rows_of(300, respond), Target(), baseline="large").fixed == "large"


def test_a_careful_policy_is_taken_if_only_its_loss_can_be_shown_within_the_target():
    rows = rows_of(100, by_luck(tiny=1, small=1, large=1))
    for name, wrong in (("tiny", 8), ("small", 3)):
        for row in rows[:wrong]:
            row.responses[name] = reply(name, "other", 0)
    fits = [fit(rows, Target(max_loss=each), baseline="large", routing=False) for each in (4, 10, 20)]
    assert [each.fixed for each in fits] == ["small", "tiny", "tiny"]
    assert [each.within_bound(0.9).fixed for each in fits] == ["small", "small", "tiny"]


def test_the_loss_is_against_the_named_baseline_and_not_the_most_accurate():
    rows = rows_of(400, by_luck(small=0.85, large=0.8, huge=1))
    assert [fit(rows, Target(), baseline=each).fixed for each in ("large", None)] == ["small", "huge"]
    with pytest.raises(ValueError, match="Unknown baseline 'big'"):
        fit(rows, Target(), baseline="big")


def test_a_fixed_choice_has_a_router_with_no_encoder_that_needs_only_its_candidates(tmp_path):
    fitted = fit(rows_of(50, by_luck(tiny=0.2, small=1, large=1)), Target(), baseline="large")
    assert (fitted.fixed, fitted.words, fitted.router.encoder) == (
        "small",
        "Send every request to small.",
        None,
    )
    for others in ({}, {"tiny": "a"}):
        assert deployed(fitted, tmp_path, **others, small="b", large="c")[0].text == "b"


def test_the_held_out_loss_allows_for_the_winner_being_picked_from_many():
    """Each of 20 cheap models loses 10 points, and on 60 rows some seem to lose none."""
    respond = by_luck(**{f"cheap{index}": 0.7 for index in range(20)}, large=0.8)
    fits = [fit(rows_of(60, respond, seed), Target(), baseline="large", routing=False) for seed in range(30)]
    picked = [each for each in fits if each.fixed != "large"]
    final, held_out = (
        fmean(mean(getattr(each, part), "score") for each in picked) for part in ("final", "held_out")
    )
    assert (final > 0.78, held_out) == (True, pytest.approx(0.7, abs=0.04))


def test_folds_that_keep_the_baseline_do_not_hide_the_loss():
    rows = rows_of(100, by_luck(small=1, large=1))
    rows[0].responses["small"] = reply("small", "other", 0)
    fitted = fit(rows, Target(max_loss=1), baseline="large")
    assert (fitted.fixed, {each.winner for each in fitted.held_out}) == ("small", {"small"})


def test_an_arm_that_was_dropped_early_is_not_chosen_for_its_luck():
    rows = rows_of(100, by_luck(tiny=1, small=1, large=1))
    for row in rows[20:]:
        del row.responses["tiny"]
    fitted = fit(rows, Target(), baseline="large")
    assert (fitted.fixed, len(fitted.held_out), len(fitted.alone["tiny"])) == ("small", 100, 20)


def in_conversations(rows, turns):
    return [
        replace(row, question=replace(row.question, conversation=str(index // turns)))
        for index, row in enumerate(rows)
    ]


def test_a_conversation_stays_on_one_side_of_every_split():
    cases = make_cases(in_conversations(rows_of(60, classifier), 4))
    splits = list(folds(cases))
    assert sorted(id(case) for _, test in splits for case in test) == sorted(map(id, cases))
    for split in splits:
        train, test = ({case.row.question.conversation for case in side} for side in split)
        assert not train & test


def test_without_answers_no_mean_is_copied_and_easy_rows_do_not_excuse_hard_ones():
    """The baseline agrees with itself on all easy rows and 80% of hard ones; `small` on 40% of those."""
    chance, rows = random.Random(1), []
    for index, row in enumerate(rows_of(600, classifier, reference="large")):
        is_easy = row.responses["small+confidence"].stated_confidence > 0.9
        again = float(is_easy or chance.random() < 0.8) if index % 3 == 0 else None
        responses = {**row.responses, "large": reply("large", "bug", again)}
        rows.append(replace(row, responses=responses, asked_twice=again is not None))
    fitted = fit(rows, Target(), baseline="large")
    assert {each.score for each in fitted.held_out if each.winner == "large"} == {None, 0, 1}
    assert Loss([pair(each.row, "large", each.winner, each.score) for each in fitted.held_out]).value < 0.01
    assert mean(fitted.final, "cost") < 0.25 * mean(fitted.alone["large"], "cost")


def test_only_the_part_of_a_template_that_varies_is_embedded(encoder, tmp_path):
    padding = "Please read the following note from one of our valued customers with great care. " * 5

    def about(topic):
        return lambda number: f"{padding}\n{topic} {number}\n{padding}"

    easy, hard = about("Refund my invoice"), about("My server crashed")
    rows = rows_of(40, by_luck(small=1, large=1), ask=easy) + rows_of(40, by_luck(small=0, large=1), ask=hard)
    fitted = fit(rows, Target(), baseline="large")
    assert fitted.router.encoder == "Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9"
    replies = [deployed(fitted, tmp_path, each(1500), small="a", large="b")[0].text for each in (easy, hard)]
    assert replies == ["a", "b"]


def test_an_embedding_that_does_not_earn_its_place_is_left_out(encoder):
    fitted = fit(rows_of(100, classifier), Target(), baseline="large")
    assert (fitted.fixed, fitted.router.encoder, fitted.warnings) == (None, None, [])


def test_without_the_encoder_it_goes_on_and_says_so():
    (warning,) = fit(rows_of(100, classifier), Target(), baseline="large").warnings
    assert "the `router` extra is not installed" in warning
