"""The mistral.rs runtime. It reads many architectures as they are, and quantizes them at each start."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from langgraph_metathinker.models.local.runtime import (
    Delta,
    Request,
    delaying_exit,
    prompt_too_long,
    usable_cores,
)

# A runner raises "Already borrowed" if two threads hand it a request at once.
_sending = threading.Lock()


class MistralRs:
    def __init__(self, folder: Path, quantization: str | None) -> None:
        # mistral.rs logs to standard output, where results go.
        os.environ.setdefault("RUST_LOG", "off")
        # Its threads wait for each other by spinning: with one on every core, any other work stalls them all.
        os.environ.setdefault("CANDLE_NUM_THREADS", str(max(1, usable_cores() // 2)))
        import mistralrs

        with _with_flat_rope_settings(folder) as readable:
            weights = mistralrs.Which.Plain(str(readable), dtype=mistralrs.ModelDType.F32)
            # One call at a time: a batch of prompts fails on quantized weights on a CPU.
            self.runner: Any = mistralrs.Runner(weights, max_seqs=1, in_situ_quant=quantization)  # type: ignore[arg-type]

    def stream(self, request: Request) -> Iterator[Delta]:
        import mistralrs

        native = mistralrs.ChatCompletionRequest(
            messages=request.messages,
            model="default",
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            stop_seqs=request.stop,
            enable_thinking=request.thinking,
            grammar=json.dumps(request.json_schema) if request.json_schema else None,
            grammar_type="json_schema" if request.json_schema else None,
            stream=True,
        )
        with _sending, delaying_exit():
            context_tokens = self.runner.max_sequence_length()
            chunks = self.runner.send_chat_completion_request(native)
        written = 0
        try:
            while True:
                with delaying_exit():
                    chunk = next(chunks, None)
                if chunk is None:
                    return
                written += 1
                choice, usage = chunk.choices[0], chunk.usage
                yield Delta(
                    text=choice.delta.content or "",
                    thinking=choice.delta.reasoning_content or "",
                    output_tokens=usage.completion_tokens if usage else written,
                    input_tokens=usage.prompt_tokens if usage else 0,
                    finish_reason=choice.finish_reason,
                )
        except ValueError as error:
            if "Prompt sequence length" not in str(error):
                raise
            raise prompt_too_long(context_tokens) from None
        finally:
            # Only dropping its stream stops the model, and a traceback would keep this frame alive.
            del chunks


@contextmanager
def _with_flat_rope_settings(folder: Path) -> Iterator[Path]:
    """A view of `folder` for mistral.rs, which cannot read the `rope_parameters` of transformers 5."""
    config = json.loads((folder / "config.json").read_bytes())
    rope = config.pop("rope_parameters", None) or {}
    if "rope_theta" not in rope:
        yield folder
        return
    config["rope_theta"] = rope.pop("rope_theta")
    if rope.get("rope_type", "default") != "default":
        config["rope_scaling"] = rope
    with TemporaryDirectory() as view:
        for file in folder.iterdir():
            if file.name != "config.json":
                Path(view, file.name).symlink_to(file)
        Path(view, "config.json").write_text(json.dumps(config))
        yield Path(view)
