from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache
from tokenizers import Tokenizer

from langgraph_metathinker import Search, Style, create_metathinker
from langgraph_metathinker.answers import find_marked
from langgraph_metathinker.styles import BUILT_IN, load_styles
from tests.fakes import scripted

STORED = Path(__file__).with_name("stored") / "styles-v1.toml"
KINDS = ["arithmetic", "math", "commonsense", "logic", "puzzle"]


def prompt_of(style, kind, question="?"):
    model = scripted()
    create_metathinker(model).invoke({"question": question, "options": {"style": style, "kind": kind}})
    return model.calls[0]


@pytest.mark.parametrize("style", ["cod", "sot"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_fixed_text_of_the_short_styles_is_under_200_tokens(small_model, style, kind):
    path = try_to_load_from_cache(small_model.removeprefix("local:"), "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    chat = "".join(
        f"<|im_start|>{each.type}\n{each.text}<|im_end|>\n" for each in prompt_of(style, kind).messages
    )
    assert len(tokenizer.encode(chat).ids) < 200


def test_sot_has_three_notations():
    assert len({prompt_of("sot", kind).text for kind in KINDS}) == 3


@pytest.mark.parametrize("style", [name for name, style in BUILT_IN.items() if not style.search])
def test_fixed_text_comes_first_and_examples_mark_their_answers(style):
    one, other = (prompt_of(style, "arithmetic", question).messages for question in ("1 + 1?", "2 + 2?"))
    assert one[:-1] == other[:-1]
    assert all(find_marked(message.text) for message in one if message.type == "ai")


@pytest.mark.parametrize("style", BUILT_IN.values(), ids=BUILT_IN)
def test_a_definition_gives_the_style_back(style):
    assert Style(**style.definition()) == style


def test_the_stored_styles_file_opens_whole():
    units, wide = load_styles(STORED)
    assert units.instructions == "Carry units such as {m/s} through each step."
    assert units.examples == (("How far is 3 s at 2 m/s?", "3 s * 2 m/s = 6 m\nAnswer: 6"),)
    assert wide.search == Search(frontier="hybrid", width=8, depth=5)


def test_a_file_saved_on_windows_gives_the_same_styles(tmp_path):
    saved = tmp_path / "styles.toml"
    saved.write_text(STORED.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_styles(saved) == load_styles(STORED)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"version = 2\n[[recipes]]", "format version 2.*Upgrade"),
        (b"[[styles]\n", "not valid TOML.*line 1"),
        ("version =\xa01".encode(), r"not valid TOML.*version =\\xa01"),
        (b'[[styles]]\nname = "a"\ndescription = "b"', r"styles\.0\.instructions"),
        (b'[[style]]\nname = "a"', "'style'.*version, styles"),
        ("version = 1".encode("utf-16"), "UTF-8"),
        (STORED.read_bytes().replace(b'"wide"', b'"units"'), "2 styles are named 'units'. Give each"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, named):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(ValueError, match=f"mine.toml.*{named}"):
        load_styles(tmp_path / "mine.toml")


def styles_file(folder, instructions, more=""):
    path = folder / "mine.toml"
    path.write_text(f'[[styles]]\nname = "a"\ndescription = "b"\ninstructions = {instructions}\n{more}')
    return path


@pytest.mark.parametrize(
    "word", ["frac", "boxed", "right", "times", "text", "theta_1", "neq", "sqrt", "upsilon"]
)
@pytest.mark.parametrize("quote", ['"', '"""'])
def test_latex_that_toml_would_read_as_an_escape_is_refused_with_the_remedy(tmp_path, word, quote):
    with pytest.raises(ValueError, match=r"mine\.toml.*single quotes"):
        load_styles(styles_file(tmp_path, f"{quote}Use \\{word}{{a}}.{quote}"))


def test_the_refusal_names_the_style_and_the_key(tmp_path):
    with pytest.raises(ValueError, match=r"examples of 'a', TOML reads the \\f of \\frac as"):
        load_styles(styles_file(tmp_path, r"'Use \frac.'", r'examples = [["Half?", "Answer: \frac12"]]'))


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (r"'Use \frac and \times.'", r"Use \frac and \times."),
        (r'"Use \\frac and \\times."  # not \frac', r"Use \frac and \times."),
        (r'"def f():\n\treturn 1\r\nu = 2\neq1 = 3"', "def f():\n\treturn 1\r\nu = 2\neq1 = 3"),
        ('"""One line,\neq = 2"""', "One line,\neq = 2"),
    ],
)
def test_backslashes_and_escapes_that_are_meant_are_kept(tmp_path, written, read):
    assert load_styles(styles_file(tmp_path, written))[0].instructions == read
