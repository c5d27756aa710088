import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from langgraph_metathinker.answers import same_answer
from langgraph_metathinker.tuning.datasets import HOMES, load_datasets
from langgraph_metathinker.tuning.formats import read_file
from langgraph_metathinker.tuning.questions import Question
from tests.shared import DATA, needs_data

GSM8K = json.dumps({"question": "How many?", "answer": "3 * 400 = <<3*400=1200>>1200\n#### 1,200"})
COMMONSENSEQA = json.dumps(
    {
        "answerKey": "B",
        "id": "f00",
        "question": {
            "stem": "Wet?",
            "choices": [{"label": "A", "text": "sand"}, {"label": "B", "text": "rain"}],
        },
    }
)
LOGIQA = "\nb\nAll ants work.\nWhich follows?\nA.one\nC.three\nB two\nD? four\n"
TEA = Question("1", "Which is a café drink?", "B", ("sand", "tea"))


def read(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_file(Path(name))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.jsonl", '{"question": "Which is a café drink?", "choices": ["sand", "tea"], "answer": "b"}', TEA),
        (
            "a.jsonl",
            '\ufeff\r\n{"Question": "Which is a café drink?\\nA) sand\\nB) tea", "Answer": "Tea"}\r\n',
            TEA,
        ),
        ("a.csv", "question,choices,answer\nWhich is a café drink?,sand|tea,B\n,,\n", TEA),
        (
            "a.CSV",
            '\ufeffAnswer; Question ;choices\r\nB;Which is a café drink?;"[""sand"", ""tea""]"\r\n',
            TEA,
        ),
        (
            "a.tsv",
            'id\tquestion\tanswer\n7\t"Two\nlines, one cell"\t0\n',
            Question("7", "Two\nlines, one cell", "0"),
        ),
        ("a.jsonl", '{"id": 0, "question": "a\u2028b", "answer": 0}', Question("0", "a\u2028b", "0")),
        ("a.jsonl", GSM8K, Question("1", "How many?", "1200")),
        ("a.jsonl", COMMONSENSEQA, Question("f00", "Wet?", "B", ("sand", "rain"))),
        ("a.jsonl", '{"problem": "Find x.", "answer": "025"}', Question("1", "Find x.", "025")),
        (
            "a.txt",
            LOGIQA,
            Question("1", "All ants work.\nWhich follows?", "B", ("one", "two", "three", "four")),
        ),
        ("a.csv", "Rank,Puzzles\n9,3 3 8 8\n", Question("9", "Make 24 from 3 3 8 8.", "24")),
        (
            "a.csv",
            "id,num1,num2,num3,num4,num5\n2,1,2,3,4,5\n",
            Question("2", "Make 24 from 1 2 3 4 5.", "24"),
        ),
    ],
)
def test_formats(name, content, expected):
    assert read(name, content) == [expected]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", f"{GSM8K}\n\n{GSM8K[:-5]}", "line 3: this is not JSON"),
        ("a.jsonl", '{"question": " ", "answer": 1}', "line 1: `question` is empty"),
        ("a.jsonl", '{"question": "Why?", "answer": "A", "choices": "a, b"}', "`choices` must be a list"),
        (
            "a.jsonl",
            '{"question": "Why?", "answer": "z", "choices": ["x", "y"]}',
            "neither a letter from A to B",
        ),
        ("a.jsonl", json.dumps({"question": "x" * 400_001, "answer": 1}), "the limit is 400,000"),
        ("a.jsonl", "\n", "has no questions"),
        ("a.csv", 'question,answer\n"Two\nlines",1\nHow much?,1,200\n', "line 4: the row has 3 cells"),
        ("a.csv", 'question,answer\n"Open,1\nNext,2\n', "line 2: this is not valid CSV"),
        ("a.csv", "question,answer,answer\nWhy?,1,2\n", "two columns named `answer`"),
        ("a.csv", 'question,answer,choices\nWhy?,A,"x, y"\n', "line 2: `choices` must be a list"),
        ("a.csv", "num1,num2,num3,num4,num5\n1,,3,4,5\n", "line 2: a hand is four or more whole numbers"),
        ("a.txt", f"{LOGIQA}What is 2 + 2?\n", "line 9: a .txt file is read as LogiQA"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_row_is_named(name, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(name, content)


def test_a_repeated_id_is_made_distinct():
    assert [question.id for question in read("a.csv", "id,question,answer\nq,One?,1\nq,Two?,2\n")] == [
        "q",
        "q #2",
    ]


def test_grading():
    twice = Question("1", "Where?", "C", ("bank", "park", "bank"))
    assert [twice.is_right(answer) for answer in ("A", "B", "C", "D", None)] == [
        True,
        False,
        True,
        False,
        False,
    ]
    assert Question("1", "Find x.", "025").is_right("25")
    hand = Question("1", "Make 24 from 1 2 3 4.", "1 * 2 * 3 * 4")
    assert [hand.is_right(answer) for answer in ("(1 + 2 + 3) * 4", "24", "6 * 4")] == [True, False, False]


@needs_data
@pytest.mark.parametrize(
    ("original", "tidied"),
    [
        ("gsm8k-test.jsonl", "gsm8k-test"),
        ("commonsenseqa-dev_rand_split.jsonl", "commonsenseqa-dev"),
        ("logiqa-Test.txt", "logiqa-test"),
        ("aime-2024-test.jsonl", "aime-2024"),
        ("game24-24.csv", "game24"),
        ("game24-24game_900.csv", "game24-five"),
    ],
)
def test_original_files_agree_with_a_tidied_copy(original, tidied):
    gold = {
        (each.text, each.choices): each.gold for each in read_file(DATA / "benchmarks" / f"{tidied}.jsonl")
    }
    questions = read_file(DATA / "upstream" / original)
    assert [same_answer(each.gold, gold[each.text, each.choices]) for each in questions] == [True] * 20


def test_game24_is_made_in_code():
    hands = {question.id for question in load_datasets(["game24"])["game24"]}
    assert (len(hands), "3-3-8-8" in hands, "1-1-1-1" in hands) == (1362, True, False)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The file that a server on loopback gives for gsm8k."""
    path = tmp_path / "served" / HOMES["gsm8k"]
    path.parent.mkdir(parents=True)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("METATHINKER_DATA_URL", f"http://127.0.0.1:{server.server_port}")
        yield path
        server.shutdown()


def test_a_named_set_is_downloaded_once(home):
    home.write_text(GSM8K)
    first = load_datasets(["gsm8k"])
    home.unlink()
    assert load_datasets(["GSM8K"]) == first == {"gsm8k": [Question("1", "How many?", "1200")]}


def test_a_failed_download_is_not_cached(home):
    with pytest.raises(ValueError, match=r"Cannot download .*status 404"):
        load_datasets(["gsm8k"])
    home.write_text("<html>Please sign in</html>")
    with pytest.raises(ValueError, match="not JSON"):
        load_datasets(["gsm8k"])
    home.write_text(GSM8K)
    assert len(load_datasets(["gsm8k"])["gsm8k"]) == 1


def test_unknown_and_repeated_sources_are_refused():
    with pytest.raises(ValueError, match="neither a file nor a data set: gsm8k"):
        load_datasets(["gsm9k"])
    read("a.jsonl", GSM8K), read("a.txt", LOGIQA)
    with pytest.raises(ValueError, match="Two data sets are named 'a'"):
        load_datasets(["a.jsonl", "a.txt"])
