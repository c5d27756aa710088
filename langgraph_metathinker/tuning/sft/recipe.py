"""The settings of a training run."""

from pydantic import Field

from langgraph_metathinker.vocabulary import Record


class Recipe(Record):
    """The learning rate, batch size, epochs and clipping default to the paper's."""

    base: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A chat model's folder or Hugging Face id."""
    lora: bool = True
    learning_rate: float = Field(default=2e-5, gt=0, allow_inf_nan=False)
    batch_size: int = Field(default=16, gt=0)
    epochs: int = Field(default=3, gt=0)
    max_grad_norm: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    bf16: bool = False
    seed: int = Field(default=0, ge=0, lt=2**32)
