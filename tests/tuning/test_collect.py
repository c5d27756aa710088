import json
from pathlib import Path

from langgraph_metathinker.tuning.collected import read_collected
from tests.mock_provider import KEY, Fail, MockProvider, Say
from tests.tuning.support import STORED, adder, apples_in, command, rows_of, sums, write_rows

FILE = Path("styles.jsonl")


def collect(*arguments, script=adder):
    with MockProvider(script) as provider:
        return command("collect", *arguments, "--out", FILE, "--json", provider=provider), provider.requests


def test_every_line_is_a_question_with_each_style_and_its_counts():
    write_rows("sums.jsonl", sums(1))
    result, requests = collect("sums.jsonl", "--styles", STORED / "styles-v1.toml")
    (row,) = map(json.loads, FILE.read_text().splitlines())
    assert (row["version"], row["question"], row["answer"]) == (3, sums(1)[0]["question"], "2")
    assert {"cot", "cod", "sot", "tot", "aot", "tot_prompt", "units"} <= set(row["responses"])
    assert sum(each["input_tokens"] for each in row["responses"].values()) == sum(
        each.input_tokens for each in requests
    )
    assert sum(each["labels"] for each in rows_of(result, "style").values()) == 1
    assert KEY not in FILE.read_text()


def test_labels_are_counted_and_a_cut_off_reply_is_not_right():
    write_rows("sums.jsonl", sums(2))
    script = [
        Say("So far 2", finish="length"),
        "One and one. Answer: 2",
        "Answer: 3",
        "Two and one. Answer: 3",
    ]
    result, _ = collect("sums.jsonl", "--style", "cod,cot", "--concurrency", "1", script=script)
    rows = rows_of(result, "style")
    assert {style: (row["accuracy"], row["labels"]) for style, row in rows.items()} == {
        "cod": (0.5, 1),
        "cot": (1, 1),
    }
    assert not read_collected(FILE)[0].responses["cod"].finished


def test_it_resumes_after_a_fault_and_a_torn_line():
    data = [write_rows("a.jsonl", sums(2)), write_rows("b.jsonl", sums(2)), "--style", "cot"]
    result, _ = collect(
        *data, script=lambda request: Fail(401) if apples_in(request) == 2 else adder(request)
    )
    assert result.exit_code == 2
    with FILE.open("a") as file:
        file.write('{"version": 1, "for')
    assert len(read_collected(FILE)) == 2
    result, requests = collect(*data)
    assert list(map(apples_in, requests)) == [2, 2]
    assert {name: row["n"] for name, row in rows_of(result, "dataset").items()} == {"a": 2, "b": 2}
    assert len(collect(*data, "--style", "cod")[1]) == 4


def test_replay_gives_the_live_figures_for_a_search_too():
    def script(request):
        return "10 - 4\n9 + 9" if "4 5 6 10" in request.last else "5 * 6"

    write_rows("hands.jsonl", [{"question": "4 5 6 10", "answer": 24}])
    collect("hands.jsonl", "--style", "cot,aot", script=script)
    with MockProvider(script) as provider:
        live = rows_of(command("eval", "hands.jsonl", "-p", "cot,aot", "--json", provider=provider))
    replayed = rows_of(command("eval", FILE, "--replay", "-p", "cot,aot", "--json"))
    assert live["aot"]["accuracy"] == 1 < live["aot"]["calls"]
    for policy, row in live.items():
        assert replayed[policy] | {"seconds": 0} == row | {"seconds": 0}


def test_a_recorded_label_is_believed_even_with_no_answer_line():
    reply = {"text": "It was Radcliffe, founded in 1879.", "correct": True, "cost": 0.1, "style": "none"}
    rows = [{"question": "Which college?", "answer": "Radcliffe College", "responses": {"big": reply}}]
    response = read_collected(write_rows(FILE, rows))[0].responses["big"]
    assert (response.correct, response.answer, response.candidate) == (True, reply["text"], "big")


def test_rows_from_elsewhere_may_have_different_keys():
    wrong = {"text": "9\nConfidence: 60", "correct": False, "cost": 0.00001}
    first = {"question": "What is 6 x 7?", "answer": "42", "responses": {"cot": {"text": "Answer: 42"}}}
    write_rows(FILE, [first, {"question": "Name a prime.", "responses": {"small": wrong}}])
    rows = rows_of(command("eval", FILE, "--replay", "--json"))
    assert (rows["small"]["accuracy"], rows["oracle"]["accuracy"], rows["oracle"]["n"]) == (0, 0.5, 2)


def test_a_replay_never_overwrites_replies_that_were_paid_for():
    collect(write_rows("sums.jsonl", sums(1)), "--style", "cot")
    before = FILE.read_bytes()
    assert command("eval", FILE, "--replay", "--out", FILE).exit_code == 2
    assert FILE.read_bytes() == before


def test_an_unknown_style_is_refused():
    result, requests = collect(write_rows("sums.jsonl", sums(1)), "--style", "cott")
    assert (result.exit_code, requests) == (2, [])
    assert "Unknown style 'cott'" in result.stderr
