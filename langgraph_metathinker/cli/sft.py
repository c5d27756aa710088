"""`metathinker sft`: fine-tune a selector on collect files."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from langgraph_metathinker.cli.common import JsonOption, StylesOption, faults_in_one_line, print_json
from langgraph_metathinker.styles import load_styles
from langgraph_metathinker.tuning.sft.recipe import Recipe

commands = typer.Typer()

_DEFAULT = Recipe()
_EXAMPLES_FILE = "examples.jsonl"


@commands.command()
def sft(
    files: Annotated[list[Path], typer.Argument(help="Files written by `metathinker collect`.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder for the examples and the model.")],
    export_only: Annotated[
        bool, typer.Option("--export-only", help="Write the examples and stop. Needs no torch.")
    ] = False,
    rationale: Annotated[
        bool, typer.Option("--rationale", help="End each reply with a templated reason.")
    ] = False,
    balanced: Annotated[
        bool, typer.Option("--balanced", help="Give each label an equal share of the examples.")
    ] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Most examples, drawn at random.")] = None,
    styles_file: StylesOption = None,
    base: Annotated[str, typer.Option(help="A chat model's folder or Hugging Face id.")] = _DEFAULT.base,
    lora: Annotated[
        bool, typer.Option("--lora/--full", help="Train an adapter and merge it, or train every weight.")
    ] = _DEFAULT.lora,
    learning_rate: Annotated[float, typer.Option(help="Falls linearly to 0.")] = _DEFAULT.learning_rate,
    batch_size: Annotated[int, typer.Option(help="Examples for each step.")] = _DEFAULT.batch_size,
    epochs: Annotated[int, typer.Option(help="Passes over the examples.")] = _DEFAULT.epochs,
    max_grad_norm: Annotated[float, typer.Option(help="Clip gradients here.")] = _DEFAULT.max_grad_norm,
    bf16: Annotated[
        bool, typer.Option("--bf16", help="Compute in bfloat16. Faster only on hardware that has it.")
    ] = _DEFAULT.bf16,
    seed: Annotated[int, typer.Option(help="For drawing examples and for training.")] = _DEFAULT.seed,
    as_json: JsonOption = False,
) -> None:
    """Fine-tune a small model to choose styles, as the model of `Prompted`."""
    with faults_in_one_line():
        recipe = Recipe(
            base=base.removeprefix("local:"),
            lora=lora,
            learning_rate=learning_rate,
            batch_size=batch_size,
            epochs=epochs,
            max_grad_norm=max_grad_norm,
            bf16=bf16,
            seed=seed,
        )
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise ValueError(f"{out} exists and is not an empty folder. Name another with --out.")
        from langgraph_metathinker.tuning.collected import read_collected
        from langgraph_metathinker.tuning.sft.examples import (
            loading_code,
            make_examples,
            recorded_offer,
            sample,
            write_examples,
        )

        rows = [row for file in files for row in read_collected(file)]
        styles = recorded_offer(rows, load_styles(styles_file) if styles_file else ())
        labelled = make_examples(rows, styles, rationale=rationale)
        examples = sample(labelled, limit=limit, balanced=balanced, seed=seed)
        counts = Counter(example.label for example in examples)

        # The folder stays empty until training ends, so the same command works after a failed run.
        out.mkdir(parents=True, exist_ok=True)
        losses = []
        if not export_only:
            from langgraph_metathinker.tuning.sft.trainer import train

            losses = train(examples, recipe, out)
        write_examples(examples, out / _EXAMPLES_FILE)
        result = {
            "questions": len(rows),
            "unsolved": len(rows) - len(labelled),
            "examples": len(examples),
            "labels": {name: counts[name] for name in styles},
            "recipe": None if export_only else recipe.model_dump(),
            "losses": losses,
            "load": loading_code("YOUR_MODEL" if export_only else f"local:{out.resolve()}", styles),
        }
        (out / "summary.txt").write_text(_in_words(result) + "\n", encoding="utf-8")
    if as_json:
        print_json(result)
    else:
        typer.echo(f"Saved in {out}.\n{_in_words(result)}")


def _in_words(result: dict[str, Any]) -> str:
    labels = ", ".join(f"{name} {count}" for name, count in result["labels"].items())
    lines = [
        f"Questions: {result['questions']}, of which {result['unsolved']} had no right reply and no label.",
        f"Examples in {_EXAMPLES_FILE}: {result['examples']} ({labels}).",
    ]
    if losses := result["losses"]:
        lines.append(f"Steps: {len(losses)}. The loss went from {losses[0]:.3f} to {losses[-1]:.3f}.")
    lead = "Load it with" if losses else "Load a model trained on them with"
    return "\n".join([*lines, f"{lead}: {result['load']}"])
