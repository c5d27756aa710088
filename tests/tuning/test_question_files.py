"""Files in the layouts that people bring. Those in question-files/ are model-labelled."""

import csv
import io
import json
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, messages_to_dict

from langgraph_metathinker.cli.reading import Reading
from langgraph_metathinker.problem import MAX_QUESTION_CHARACTERS
from langgraph_metathinker.tuning.formats import read_file
from langgraph_metathinker.tuning.questions import Question, read_questions
from langgraph_metathinker.tuning.reading.layout import Layout, read_field_flags
from tests.shared import DATA, needs_data

FILES = Path(__file__).parent / "question-files"
LARGEST = "Which planet is the largest?"
PLANETS = ["Mars", "Venus", "Jupiter"]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hello."},
    {"role": "assistant", "content": "Hi."},
    {"role": "user", "content": "What is 6 * 7?"},
]
MESSAGES = [
    SystemMessage("Be brief."),
    HumanMessage("Hello."),
    AIMessage("Hi."),
    HumanMessage("What is 6 * 7?"),
]


def read(content, *fields, name=None, **layout):
    """Text is a CSV file, and a row or a list of rows is JSON Lines."""
    path = Path(name or ("a.csv" if isinstance(content, str | bytes) else "a.jsonl"))
    if not isinstance(content, str | bytes):
        content = "\n".join(map(json.dumps, content if isinstance(content, list) else [content]))
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_file(path, Layout(read_field_flags(fields), **layout))


def golds(*arguments, **layout):
    return [question.gold for question in read(*arguments, **layout)]


@pytest.mark.parametrize(
    ("name", "shown", "right", "wrong"),
    [
        ("aliases-list.jsonl", "Who wrote Emma?", "Austen", "Jane"),
        ("arc-hf.jsonl", "C) Jupiter\nD) Mercury", "C", "A"),
        ("array.json", "What is 6 * 7?", "42", "41"),
        ("bbh-input-target.jsonl", "B) Jupiter", "B", "A"),
        ("boolq-boolean.jsonl", "is ice colder", "Yes", "No"),
        ("ceval-columns.csv", "C) Jupiter\nD) Mercury", "C", "D"),
        ("comma-decimal.csv", "half of 5", "2.5", "25"),
        ("cp1251.csv", "Сколько будет два плюс три?", "5", "6"),
        ("cp1252.csv", "Café:", "2.5", "2"),
        ("gold-text-differs-by-unit.csv", "C) 24 hours", "C", "A"),
        ("gpqa.csv", "A) Mars\nB) Jupiter\nC) Mercury\nD) Venus", "B", "A"),
        ("inline-choices.jsonl", "C) Jupiter", "C", "B"),
        ("mmlu-pro-options.jsonl", "I) owl\nJ) ant", "I", "H"),
        ("multi-select.csv", "C) Bat", "A, C", "A"),
        ("openai-evals.jsonl", "system: Be brief.\nuser: What is 6 * 7?", "42", "6"),
        ("pandas-python-list.csv", "C) Jupiter", "C", "B"),
        ("semicolon-euro.csv", "5 euros", "2.5", "250"),
        ("semicolon-numbers.csv", "1000 + 250", "1250", "1.25"),
        ("sep-line.csv", "Six eggs cost $3.", "5", "3"),
        ("svamp-body.jsonl", "7 boxes.\n\nHow many pens", "84", "12"),
        ("title-rows.csv", "Six eggs cost $3.", "5", "3"),
    ],
)
def test_the_model_sees_the_whole_question_and_a_right_answer_is_right(name, shown, right, wrong):
    questions = read_file(FILES / name)
    first = questions[0]
    assert shown in first.transcript()
    assert (first.is_right(right), first.is_right(wrong)) == (True, False)
    stored = [(1, json.loads(json.dumps(question.stored()))) for question in questions]
    assert read_questions(FILES / name, stored) == questions


@pytest.mark.parametrize(
    "row",
    [
        {
            "options": ["A)Mars", "B)Venus", "C)Jupiter"],
            "correct": "C",
            "rationale": "It is a gas giant, so.",
        },
        {"options": {"B": "Venus", "A": "Mars", "C": "Jupiter"}, "gold": "(c)"},
        {"choices": {"text": PLANETS, "label": ["1", "2", "3"]}, "answerKey": "3"},
        {"choices": PLANETS, "answer": 2},
        {"choices": PLANETS, "answer": 3},
        {"endings": PLANETS, "label": "2"},
        {"choices": PLANETS, "answer": "C. Jupiter"},
        {"choices": "['Mars' 'Venus'\n 'Jupiter']", "answer": "jupiter"},
        {"choices": "A. Mars\nB. Venus\nC. Jupiter", "answer": "Option C"},
        {"answers": PLANETS, "correct": 2},
        {"Option A": "Mars", "Option B": "Venus", "Option C": "Jupiter", "Option D": "", "Correct": "C"},
        {"answerA": "Mars", "answerB": "Venus", "answerC": "Jupiter", "label": "3"},
        {"ending0": "Mars", "ending1": "Venus", "ending2": "Jupiter", "label": 2},
        {"target_scores": {"Mars": 0, "Venus": 0, "Jupiter": 1}},
    ],
    ids=lambda row: str(row)[:60],
)
def test_choices_in_other_layouts(row):
    assert read({"question": LARGEST, **row}) == [Question("1", LARGEST, "C", tuple(PLANETS))]


def test_the_right_one_of_unlettered_choices_has_no_fixed_place():
    rows = [{"question": "?", "correct_answer": n, "incorrect_answers": [-n, n + 99]} for n in range(1, 30)]
    questions = read(rows)
    assert {question.gold for question in questions} == {"A", "B", "C"}
    assert [int(each.choices["ABC".index(each.gold)]) for each in questions] == list(range(1, 30))
    assert read(rows) == questions


def test_a_number_as_the_answer_to_choices_has_one_meaning_in_a_file():
    numeric = (FILES / "mmlu-index-numeric-choices.jsonl").read_text()
    with pytest.raises(ValueError, match=r"line 1: the answer 3 is ambiguous.*--answer-as index0"):
        read(numeric, name="a.jsonl")
    assert golds(numeric, name="a.jsonl", answer_as="index0") == ["D", "D"]
    assert golds(numeric, name="a.jsonl", answer_as="text") == ["C", "B"]
    settled = json.dumps({"question": LARGEST, "choices": PLANETS, "answer": 0})
    assert golds(f"{numeric}\n{settled}", name="a.jsonl") == ["D", "D", "A"]

    header = "question,choices,answer\n"
    assert golds(f"{header}Legs?,2|3|4|6,3\n") == ["B"]
    assert golds(f"{header}Wet?,sand|rain|dust,2\nDry?,rain|sea|dust,3\n") == ["B", "C"]
    assert golds("question,option1,option2,option3,answer\nWet?,sand,rain,dust,2\n") == ["B"]
    with pytest.raises(ValueError, match="ambiguous"):
        read(f"{header}Wet?,sand|rain|dust,2\n")
    with pytest.raises(ValueError, match="line 3: the answer 7 fits none of the 2 choices"):
        read(f"{header}Wet?,rain|sand,0\nDry?,rain|sand,7\n")


@pytest.mark.parametrize("answer", ["AC", "A, C", "c and a", "Whale|Bat", ["A", "C"], [0, 2], "['A', 'C']"])
def test_several_right_choices(answer):
    assert golds({"question": "Mammals?", "choices": ["Whale", "Trout", "Bat"], "answer": answer}) == ["A, C"]


@pytest.mark.parametrize(
    ("fields", "right", "wrong"),
    [
        ({"answers": {"text": ["Paris", "the city"], "answer_start": [0, 9]}}, "the city", "9"),
        ({"answer": {"value": "Austen", "aliases": ["Jane Austen"]}}, "Jane Austen", "Jane"),
        ({"answer": "['Jane Austen', 'Austen']"}, "Austen", "Jane"),
        ({"answer": [2, 3]}, "2, 3", "2"),
        ({"answer": False}, "no", "yes"),
        ({"answer": 0}, "0", "1"),
        ({"solution": "Half of one is $\\boxed{\\frac{1}{2}}$."}, "1/2", "1"),
    ],
)
def test_gold_answers_in_other_layouts(fields, right, wrong):
    (question,) = read({"problem": "What is it?", **fields})
    assert (question.is_right(right), question.is_right(wrong)) == (True, False)


def test_decimal_marks():
    assert golds("question;answer\na?;1.234,5\nb?;-0,5\nc?;1\xa0250,75 €\nd?;1,250\ne?;2, 3\n") == [
        "1234.5",
        "-0.5",
        "1250.75 €",
        "1.250",
        "2, 3",
    ]
    assert golds("question;answer\na?;1.250\nb?;2.5\n") == ["1.250", "2.5"]
    assert golds('question,answer\na?,"1,250"\n') == ["1,250"]
    for unsure in ("question;answer\na?;1.250\n", 'question,answer\na?,1.250\nb?,"2,5"\n'):
        with pytest.raises(ValueError, match=r"line 2: the answer 1\.250 is ambiguous.*--decimal comma"):
            read(unsure)
        assert golds(unsure, decimal="comma")[0] == "1250"
        assert golds(unsure, decimal="point")[0] == "1.250"


@pytest.mark.parametrize(
    "row",
    [
        {"messages": CHAT, "model": "x", "temperature": 0, "user": "u1", "label": "billing"},
        {"messages": [*CHAT, {"role": "assistant", "content": "41"}]},
        {"messages": CHAT, "question": "What is 6 * 7?", "response": "It is 41, I would say."},
        {"system": "Be brief.", "history": CHAT[1:3], "question": "What is 6 * 7?"},
        {"custom_id": "r1", "method": "POST", "url": "/v1/chat/completions", "body": {"messages": CHAT}},
        {
            "inputs": {"messages": messages_to_dict(MESSAGES)},
            "outputs": None,
            "metadata": {"split": ["base"]},
        },
        {"inputs": {"input": [each.model_dump() for each in MESSAGES]}, "created_at": "2025-01-01 10:00:00"},
        {"run_type": "llm", "inputs": {"messages": [dumpd(MESSAGES)]}, "outputs": {"output": "41"}},
        {"conversations": [{"from": m.type.replace("ai", "gpt"), "value": m.content} for m in MESSAGES]},
        {"messages": [[message["role"], message["content"]] for message in CHAT]},
        {"input_messages": json.dumps(CHAT)},
    ],
    ids=lambda row: ",".join(row),
)
def test_a_conversation_keeps_its_system_prompt_and_history_but_not_the_logged_reply(row):
    (question,) = read(row)
    assert (question.text, question.gold) == ("What is 6 * 7?", None)
    assert list(question.messages) == CHAT


@pytest.mark.parametrize(
    "outputs", [{"answer": "42"}, {"total": 42}, {"messages": [{"type": "ai", "content": "42"}]}]
)
def test_a_langsmith_example_has_its_reference_in_outputs(outputs):
    assert read({"inputs": {"sum": "6 * 7?"}, "outputs": outputs}) == [Question("1", "6 * 7?", "42")]


def test_images_and_tool_results_stay_in_a_conversation():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    call = {"id": "c", "type": "function", "function": {"name": "count", "arguments": "{}"}}
    chat = [
        {"role": "user", "content": [{"type": "text", "text": "How many?"}, image]},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "3", "tool_call_id": "c"},
    ]
    (question,) = read({"messages": chat})
    assert list(question.messages) == chat
    assert question.transcript() == "user: How many? [image]\nassistant: count({})\ntool: 3"


@pytest.mark.parametrize("call", [{"name": "f"}, {"function": {}}, {"function": {"arguments": "{bad"}}])
def test_a_badly_logged_tool_call_does_not_lose_the_row(call):
    assert (
        read({"messages": [{"role": "assistant", "tool_calls": [call]}, CHAT[-1]]})[0].text
        == "What is 6 * 7?"
    )


def test_a_request_with_a_lettered_list_is_sent_in_its_own_words():
    text = "Our steps:\na) pack\nb) ship\nWrite them as a poem."
    assert read({"prompt": text})[0].messages == ({"role": "user", "content": text},)
    assert read({"prompt": text, "answer": "We pack, and then we ship."})[0].text == text


@pytest.mark.parametrize(
    ("rows", "name"),
    [
        ({"question": "How many pens?", "setup": "A box holds 12 pens.", "answer": 12}, "setup"),
        ({"question": "What does this print?", "code": "print(1+1)", "answer": 2}, "code"),
        ({"question": "Which is wet?", "candidates": ["sand", "rain"], "answer": "rain"}, "candidates"),
        ({"question": "Which is wet?", "first": "sand", "second": "rain", "answer": "B"}, "first"),
        ({"question": "Is this comment rude?", "comment": "Go away", "answer": "yes"}, "comment"),
        ({"question": "Is this solution right?", "solution": "2 + 2 = 5", "answer": "no"}, "solution"),
        ({"question": "What is it?", "history": "A man of 45 has a cough.", "answer": "flu"}, "history"),
        (
            {"question": "Who wrote?", "support_ticket": "Hello, my name is Ana.", "answer": "Ana"},
            "support_ticket",
        ),
        ({"question": "What is shown?", "image": "1.png", "answer": "a cat"}, "image"),
        ({"question": "How many?", "背景": "一个盒子里有十二支笔共七盒", "answer": 84}, "背景"),
        ([{"question": "The capital?", "of": land, "answer": "?"} for land in ("Peru", "Mali")], "of"),
    ],
)
def test_an_unused_field_that_may_be_part_of_the_question_stops_the_run(rows, name):
    with pytest.raises(ValueError, match=f"line 1: `{name}` .* may be a part.*--field ignore={name}"):
        read(rows)
    plain = read(rows, f"ignore={name},second")
    assert plain == read(rows, "ignore=*")
    added = read(rows, f"context={name}", "ignore=second")[0].text
    assert added.endswith(f"\n\n{plain[0].text}")


def test_ids_labels_and_solutions_do_not_stop_it():
    extra = dict.fromkeys(
        ("rationale", "Solution", "explanation", "cot_content"), "Six sevens make 42, so 42."
    )
    extra |= {"question_id": 7, "category": "Elementary school word problems (part 2)", "tags": ["a", "b"]}
    extra |= {"owner": "Ana Lima", "weight": 0.5, "metadata": {"note": "Seen twice in the log of May."}}
    assert read({"question": "6 * 7?", "answer": 42, **extra}) == [Question("1", "6 * 7?", "42")]


def test_a_label_is_the_answer_only_where_it_cannot_be_a_category():
    assert golds({"prompt": "Where is my refund?", "label": "billing"}) == [None]
    assert golds({"prompt": "Is ice cold?", "label": "yes"}) == ["yes"]
    assert golds("question,answer,label\n6 * 7?,42,1\nWrite a poem.,,2\n") == ["42", None]


def test_a_short_question_after_a_history_is_not_taken_for_a_repeat():
    history = [{"role": "user", "content": "Why is it late?"}, {"role": "assistant", "content": "Snow."}]
    assert len(read({"history": history, "question": "Why"})[0].messages) == 3


def test_any_field_can_be_mapped():
    table = "Titel\n\nNr;Vorwort;Frage;X;Y;Lösung\n7;Es regnet.;Nass?;ja;nein;ja\n"
    flags = "id=Nr", "question=Vorwort", "question=Frage", "choices=X,Y", "answer=Lösung"
    assert read(table, *flags) == [Question("7", "Es regnet.\n\nNass?", "A", ("ja", "nein"))]
    assert golds(
        {"turn": {"asked": "Why?", "want": {"n": 3}}}, "question=turn.asked", "answer=turn.want.n"
    ) == ["3"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_csv_as_excel_saves_it(encoding, delimiter):
    text = "Café “x”; ½ × ¾ ÷ ±, in €?\n# coding: cp1252"
    file = io.StringIO()
    rows = [["Question", ""], ["Week 1, all", ""], ["", ""], ["Question", "Answer"], [text, "1"]]
    csv.writer(file, delimiter=delimiter).writerows(rows)
    assert read(file.getvalue().encode(encoding)) == [Question("1", text, "1")]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Яблоко?", "cp1251"),
        ("Πόσο κάνει δύο και τρία;", "cp1253"),
        ("Où est la crème brûlée à Noël?", "cp1252"),
        ("Qual é a ação, em £?", "cp1252"),
    ],
)
def test_a_windows_code_page_needs_no_flag(text, encoding):
    assert read(f"question\n{text}\n".encode(encoding))[0].text == text


@pytest.mark.parametrize(
    ("text", "encoding"), [("Ile to połowa z pięciu?", "cp1250"), ("五の半分は？", "Shift-JIS")]
)
def test_any_other_encoding_can_be_named(text, encoding):
    assert read(f"question\n{text}\n".encode(encoding), encoding=encoding)[0].text == text
    row = json.dumps({"question": text}, ensure_ascii=False).encode(encoding)
    assert read(row, name="a.jsonl", encoding=encoding)[0].text == text
    with pytest.raises(ValueError, match="Unknown --encoding 'polish'"):
        read("question\nWhy?\n", encoding="polish")


def test_one_column_needs_no_quotes():
    assert [each.text for each in read("prompt\nHello, you; there\n")] == ["Hello, you; there"]


def test_a_question_may_be_as_long_as_the_limit():
    text = "é" * MAX_QUESTION_CHARACTERS
    assert read(f"question,answer\n{text},1\n")[0].text == text
    with pytest.raises(ValueError, match=r"line 2: .* the limit is 400,000"):
        read(f"question,answer\n{text}x,1\n")


def test_a_workbook_is_read_as_it_is_shown():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in (
        ["Quiz"],
        [],
        ["Question", "Answer"],
        ["a?", 0.1 + 0.2],
        ["b?", 0.07],
        ["c?", datetime(2024, 5, 1)],
    ):
        sheet.append(row)
    sheet["B5"].number_format = "0%"
    book.save("a.xlsx")
    assert [question.gold for question in read_file(Path("a.xlsx"))] == ["0.3", "7%", "2024-05-01"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"canary": "x", "examples": rows}])
def test_json_arrays(wrap, encoding):
    text = json.dumps(wrap([{"input": "Café?", "target": "1"}, {"input": "Tea?", "target": "2"}]), indent=1)
    assert golds(text.encode(encoding), name="a.json") == ["1", "2"]


@pytest.mark.parametrize(
    ("name", "content", "flags", "cause"),
    [
        ("a.json", '[\n{"question": "a?"},\n{"question": ""}\n]', [], "line 3: `question` is empty"),
        ("a.json", '[\n{"question": "a?"},\n{"question": }\n]', [], "line 3: this is not JSON"),
        ("a.jsonl", '{"question": "a?"\n{"question": "b?"}', [], "line 1: this is not JSON"),
        ("a.jsonl", '{"question": "a?"}\n99', [], "line 2: a row must be a JSON object"),
        ("a.jsonl", "[" * 100_000, [], "line 1: .*nested too deeply"),
        ("a.jsonl", b'{"question": "a?"}\n{"question": "caf\xe9"}', [], "line 2: this is not UTF-8"),
        ("a.jsonl", '{"frage": "a?"}', [], "The row has: frage.*--field question=NAME"),
        ("a.jsonl", '{"question": "a?"}', ["answer=lösung"], "has no field `lösung`"),
        ("a.jsonl", '{"question": "a?"}', ["gold=x"], "Unknown --field role 'gold'"),
        ("a.jsonl", '{"question": "a?", "gold_value": 1}', [], "--field answer=gold_value"),
        ("a.jsonl", '{"question": "a?", "answer": 1, "ground_truth": 2}', [], "--field answer=ground_truth"),
        ("a.jsonl", '{"messages": [{"role": "system", "content": "x"}]}', [], "line 1: .*no user message"),
        ("a.jsonl", '{"messages": [{"role": "judge", "content": "x"}]}', [], "line 1: .*not 'judge'"),
        ("a.jsonl", '{"question": "a?", "target_scores": {"x": null}}', [], "line 1: `target_scores`"),
        ("a.csv", "question,A,B,C,D,answer\nWhy?,x,y,,z,D\n", [], "line 2: choice C is empty"),
        ("a.csv", "question,answer\nWhy?,1\nHow ma", [], "line 3: .*its answer is missing"),
        ("a.csv", "Why?,x,y,A\n", [], "line 1: no column is named `question`"),
        ("a.xlsx", "question,answer\n", [], "not an Excel workbook"),
        ("a.xls", "", [], r"Save it as \.xlsx"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_damaged_file_gets_its_line_and_the_cause(name, content, flags, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, *flags, name=name)


def test_the_preview_goes_to_standard_error(capsys):
    rows = [
        {
            "system": "Be [b]brief\x1b[2J.",
            "question": LARGEST,
            "options": PLANETS,
            "answer": 2,
            "topic": "sky",
        }
    ]
    read([*rows, {"question": "Write a poem."}])
    assert len(Reading().questions(["a.jsonl"])["a"]) == 2
    assert tuple(capsys.readouterr()) == (
        "",
        "a: 2 questions, 1 with no answer. The first, as the model will see it:\n"
        "  | system: Be [b]brief[2J.\n"
        f"  | user: {LARGEST}\n  | A) Mars\n  | B) Venus\n  | C) Jupiter\n"
        "  Gold answer: C) Jupiter\n"
        "An answer that is a number is read as an index from 0. --answer-as changes that.\n"
        "Fields that are not used: topic.\n",
    )


@needs_data
@pytest.mark.parametrize(
    "name", ["benchmarks/game24-five", "benchmarks/aime-2024", "recorded/thinking-chemiq"]
)
def test_recorded_files_are_read_with_their_extra_fields(name):
    path = DATA / f"{name}.jsonl"
    assert len(read_file(path)) == len(path.read_bytes().splitlines())
