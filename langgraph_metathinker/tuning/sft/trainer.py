"""Train with TRL, and save a whole model that `local:` can load."""

import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import huggingface_hub.constants
import torch
from datasets import Dataset  # type: ignore[import-untyped]
from peft import LoraConfig
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from langgraph_metathinker.models.local.weights import model_folder
from langgraph_metathinker.tuning.sft.examples import Example
from langgraph_metathinker.tuning.sft.recipe import Recipe

LORA_RANK = 16
EXAMPLES_AT_ONCE_ON_A_GPU = 4


def train(examples: Sequence[Example], recipe: Recipe, folder: Path) -> list[float]:
    """Save the trained model and its tokenizer in `folder`, and give each step's loss."""
    # TRL prints its progress to standard output, where results go.
    with TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        trainer = build_trainer(examples, recipe, scratch)
        trainer.train()
    model = trainer.model.merge_and_unload() if recipe.lora else trainer.model
    if not all(weights.isfinite().all() for weights in model.parameters()):
        raise ValueError("Training diverged, so no model was saved. Lower --learning-rate.")
    model.save_pretrained(folder)
    trainer.processing_class.save_pretrained(folder)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def build_trainer(examples: Sequence[Example], recipe: Recipe, scratch: str) -> Any:
    # Otherwise TRL reports every run to Hugging Face.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    on_cpu = not torch.accelerator.is_available()
    # Gradients accumulate over micro-batches. On a CPU, larger ones are no faster and add padding.
    at_once = 1 if on_cpu else math.gcd(recipe.batch_size, EXAMPLES_AT_ONCE_ON_A_GPU)
    config = SFTConfig(
        output_dir=scratch,
        learning_rate=recipe.learning_rate,
        per_device_train_batch_size=at_once,
        gradient_accumulation_steps=recipe.batch_size // at_once,
        num_train_epochs=recipe.epochs,
        max_grad_norm=recipe.max_grad_norm,
        seed=recipe.seed,
        completion_only_loss=True,
        max_length=None,  # the default would cut the reply off a long prompt
        model_init_kwargs={"dtype": torch.float32},  # small updates vanish in 16-bit weights
        bf16=recipe.bf16,
        use_cpu=on_cpu,
        activation_checkpointing=not on_cpu,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    # The prompt holds example replies. Splitting off the last message keeps them out of the loss.
    rows = [{"prompt": each.messages[:-1], "completion": each.messages[-1:]} for each in examples]
    lora = LoraConfig(
        r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    return SFTTrainer(
        str(model_folder(recipe.base)),
        args=config,
        train_dataset=Dataset.from_list(rows),
        peft_config=lora if recipe.lora else None,
    )
