import json
import re
import subprocess
import sys
from collections import Counter

import pytest
from typer.testing import CliRunner

from langgraph_metathinker import Prompted, Style, create_metathinker
from langgraph_metathinker.cli import app
from langgraph_metathinker.models.local.weights import model_folder
from langgraph_metathinker.selection.prompted import read_selection
from langgraph_metathinker.tuning.collected import read_collected
from langgraph_metathinker.tuning.sft.examples import make_examples, recorded_offer
from langgraph_metathinker.tuning.sft.recipe import Recipe
from tests.fakes import Scripted
from tests.real_model import HUB_ID
from tests.shared import DATA, needs_data, read_rows

ROLES = {"system": "system", "human": "user", "ai": "assistant"}
LENGTHS = {"cot": 200, "cod": 10, "sot": 50, "units": 5, "tot_prompt": 300}


def row(number, right, styles=("cot", "cod", "sot")):
    """A sum that the styles in `right` got right."""
    return {
        "question": f"Ana has {number} pears and buys 2 more. How many pears does she have?",
        "answer": number + 2,
        "responses": {
            style: {"text": f"Answer: {number + 2 if style in right else 0}", "output_tokens": LENGTHS[style]}
            for style in styles
        },
    }


@pytest.fixture
def collected(tmp_path):
    def write(*rows, name="collected.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(each) + "\n" for each in rows))
        return tmp_path / name

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "selector"


def sft(*arguments):
    return CliRunner().invoke(app, ["sft", *map(str, arguments)])


def export(out, *arguments):
    result = sft(*arguments, "--out", out, "--export-only")
    assert result.exit_code == 0, result.output
    return [each["messages"] for each in read_rows(out / "examples.jsonl")]


def labels(examples):
    return Counter(read_selection(messages[-1]["content"], LENGTHS)[1] for messages in examples)


def load_as_told(line, model, prompted=Prompted):
    names = {"create_metathinker": create_metathinker, "Prompted": prompted, "Style": Style, "model": model}
    return eval(line[line.index("create_metathinker") :], names)


@pytest.mark.parametrize(
    ("right", "label"), [({"cot", "cod", "sot"}, "cod"), ({"cot", "sot"}, "sot"), ({"cot"}, "cot")]
)
def test_the_label_is_the_shortest_right_style(collected, out, right, label):
    [messages] = export(out, collected(row(1, right)))
    assert messages[-1] == {"role": "assistant", "content": f"Kind: arithmetic\nStyle: {label}"}


def test_a_question_that_no_style_solved_is_left_out_and_counted(collected, out):
    result = sft(collected(row(1, {"sot"}), row(2, ())), "--out", out, "--export-only", "--json")
    summary = json.loads(result.stdout)
    assert (summary["questions"], summary["unsolved"], summary["examples"]) == (2, 1, 1)
    assert summary["labels"] == {"cot": 0, "cod": 0, "sot": 1}


def test_a_style_that_some_file_lacks_is_neither_offered_nor_a_label(collected, out):
    files = collected(row(1, {"cod", "sot"})), collected(row(2, {"cot"}, ["cot", "sot"]), name="other.jsonl")
    examples = export(out, *files)
    assert labels(examples) == {"sot": 1, "cot": 1}
    assert not re.search(r"\bcod\b", json.dumps(examples))


def test_a_rationale_is_read_back_by_the_selector(collected, out):
    [messages] = export(out, collected(row(1, {"sot"})), "--rationale")
    kind, style, why = read_selection(messages[-1]["content"], LENGTHS)
    assert (kind, style) == ("arithmetic", "sot")
    assert why.endswith("arithmetic question is sot.")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"cod": 7, "sot": 1, "cot": 1}),
        (["--limit", 99], {"cod": 7, "sot": 1, "cot": 1}),
        (["--balanced"], {"cod": 3, "sot": 3, "cot": 3}),
        (["--balanced", "--limit", 3], {"cod": 1, "sot": 1, "cot": 1}),
    ],
)
def test_balancing_and_limits(collected, out, options, expected):
    file = collected(*(row(n, {"cod"}) for n in range(1, 8)), row(8, {"sot"}), row(9, {"cot"}))
    assert labels(export(out, file, *options)) == expected


def test_the_seed_fixes_the_subset(collected, tmp_path):
    file = collected(*(row(n, {"cod"}) for n in range(1, 30)))
    first, again, other = (
        export(tmp_path / name, file, "--limit", 5, "--seed", seed)
        for name, seed in [("first", 1), ("again", 1), ("other", 2)]
    )
    assert len(first) == 5
    assert first == again != other


@pytest.mark.parametrize("choices", [[], ["3", "4"]])
def test_the_last_line_loads_the_prompt_that_was_exported(collected, out, tmp_path, choices):
    own = tmp_path / "styles.toml"
    own.write_text(
        '[[styles]]\nname = "units"\ndescription = "it\'s for measures"\ninstructions = "Track\\nunits."\n'
        '[[styles]]\nname = "cod"\ndescription = "my own drafts"\ninstructions = "Be brief."\n'
        '[[styles]]\nname = "unrecorded"\ndescription = "never run"\ninstructions = "Guess."\n'
    )
    recorded = {**row(1, {"units"}, ["sot", "units", "cod", "cot"]), "choices": choices}
    result = sft(collected(recorded), "--out", out, "--export-only", "--styles", own)
    [example] = read_rows(out / "examples.jsonl")
    *prompt, reply = example["messages"]

    chooser = Scripted(script={"select": reply["content"]})
    last_line = result.stdout.splitlines()[-1]
    graph = load_as_told(
        last_line, Scripted(script={"reason": "Answer: 3"}), lambda model, **rest: Prompted(chooser, **rest)
    )
    reasoning = graph.invoke({"question": recorded["question"], "options": {"choices": choices}})["reasoning"]

    assert [{"role": ROLES[each.type], "content": each.text} for each in chooser.calls[0].messages] == prompt
    assert reasoning["style"] == "units"
    assert last_line in (out / "summary.txt").read_text()


def test_only_training_needs_the_extra(collected, out):
    without_extra = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'trl', 'peft', 'datasets', 'transformers']));"
        "from langgraph_metathinker.cli import main; main()"
    )
    command = [sys.executable, "-c", without_extra, "sft", collected(row(1, {"cod"})), "--out", out]
    training = subprocess.run(command, capture_output=True, text=True)
    assert training.returncode == 2
    assert 'pip install ".[sft]"' in training.stderr

    subprocess.run([*command, "--export-only"], check=True)
    assert len(read_rows(out / "examples.jsonl")) == 1


@pytest.mark.parametrize("kept", ["selector", "selector/model.safetensors"])
def test_nothing_is_overwritten(collected, out, tmp_path, kept):
    (tmp_path / kept).parent.mkdir(exist_ok=True)
    (tmp_path / kept).write_text("precious")
    result = sft(collected(row(1, {"cod"})), "--out", out)
    assert result.exit_code == 2
    assert "not an empty folder" in result.stderr
    assert (tmp_path / kept).read_text() == "precious"


@pytest.mark.parametrize(
    ("recorded", "options", "cause"),
    [
        (row(1, ()), [], "no label to learn"),
        (row(1, {"units"}, ["cot", "units"]), [], "not built in: units"),
        ({"question": "2 + 2?", "answer": 4}, [], "line 1: `responses` is missing"),
        (row(1, {"cod"}), ["absent.jsonl"], "absent.jsonl"),
        (row(1, {"cod"}), ["--learning-rate", "nan"], "learning_rate"),
        (row(1, {"cod"}), ["--batch-size", 0], "batch_size"),
        (row(1, {"cod"}), ["--epochs", 0], "epochs"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(collected, out, recorded, options, cause):
    result = sft(collected(recorded), *options, "--out", out)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not out.exists()


@needs_data
def test_the_recorded_labels_lean_to_cod(out):
    counts = labels(export(out, *sorted(DATA.glob("recorded/styles-*.jsonl"))))
    assert counts["cod"] > counts.total() / 2 > counts["sot"] > counts["cot"] > 0


@pytest.fixture
def trainer():
    pytest.importorskip("trl")
    pytest.importorskip("torch").set_num_threads(1)  # its threads stall each other on a busy machine
    from langgraph_metathinker.tuning.sft import trainer

    return trainer


@pytest.fixture
def tiny_base(trainer, small_model, tmp_path):
    """The real tokenizer on one narrow layer of random weights."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, set_seed

    real, folder = model_folder(HUB_ID), tmp_path / "tiny"
    sizes = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64}
    config = AutoConfig.from_pretrained(real, num_attention_heads=1, num_key_value_heads=1, **sizes)
    set_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(real).save_pretrained(folder)
    return folder


def test_the_papers_settings_apply_and_only_the_reply_has_a_loss(trainer, tiny_base, collected, tmp_path):
    long = row(1, {"sot"})
    long["question"] = "1234567890" * 150 + ". " + long["question"]
    rows = read_collected(collected(long))
    examples = make_examples(rows, recorded_offer(rows))
    built = trainer.build_trainer(examples, Recipe(base=str(tiny_base)), str(tmp_path))

    [targets] = next(iter(built.get_train_dataloader()))["labels"]
    assert len(targets) > 1500
    assert built.processing_class.decode(targets[targets >= 0]).strip() == (
        f"{examples[0].messages[-1]['content']}<|im_end|>"
    )
    args = built.args
    batch_size = args.per_device_train_batch_size * args.gradient_accumulation_steps
    assert (args.learning_rate, batch_size, args.num_train_epochs, args.max_grad_norm) == (2e-5, 16, 3, 1)


@pytest.mark.parametrize(("method", "trains_norms"), [("--lora", False), ("--full", True)])
def test_both_methods_save_a_whole_changed_model(tiny_base, collected, out, method, trains_norms):
    from safetensors.torch import load_file

    result = sft(collected(row(1, {"sot"})), "--out", out, "--base", tiny_base, method, "--json")
    assert len(json.loads(result.stdout)["losses"]) == 3
    before, after = (load_file(folder / "model.safetensors") for folder in (tiny_base, out))
    changed = {name for name in before if not before[name].float().equal(after[name])}
    assert before.keys() == after.keys()
    assert "model.layers.0.mlp.up_proj.weight" in changed
    assert ("model.norm.weight" in changed) == trains_norms


def test_a_failed_run_leaves_the_folder_empty(tiny_base, collected, out):
    file = collected(row(1, {"sot"}))
    for options, cause in [
        (["--base", "./absent"], "There is no folder './absent'"),
        (["--base", tiny_base, "--learning-rate", 1e30], "Training diverged"),
    ]:
        result = sft(file, "--out", out, *options)
        assert result.exit_code == 2
        assert cause in result.stderr
        assert not any(out.iterdir())


def test_a_real_model_learns_a_label_and_chooses_it_in_the_graph(trainer, small_model, collected, out):
    pytest.importorskip("mistralrs")
    # No example in the prompt says `tot_prompt`, and neither does the fallback for a sum.
    file = collected(*(row(n, {"tot_prompt"}, ["sot", "tot_prompt"]) for n in range(1, 5)))
    options = ["--base", small_model, "--learning-rate", 1e-3, "--batch-size", 1, "--epochs", 1]
    result = sft(file, "--out", out, *options)
    assert result.exit_code == 0, result.output

    graph = load_as_told(result.stdout.splitlines()[-1], Scripted(script={"reason": "Answer: 11"}))
    reasoning = graph.invoke({"question": row(9, ())["question"]})["reasoning"]
    assert (reasoning["kind"], reasoning["style"]) == ("arithmetic", "tot_prompt")

    # Training and the engine each apply the chat template. These questions differ in one digit.
    from transformers import AutoTokenizer

    prompt = read_rows(out / "examples.jsonl")[0]["messages"][:-1]
    trained_on = AutoTokenizer.from_pretrained(out).apply_chat_template(prompt, add_generation_prompt=True)
    read = reasoning["usage"]["input_tokens"] - reasoning["attempts"][0]["usage"]["input_tokens"]
    assert read == len(trained_on["input_ids"])
