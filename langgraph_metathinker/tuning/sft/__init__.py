"""Fine-tune a small model to be the model of `Prompted`. Only `trainer` needs torch."""
