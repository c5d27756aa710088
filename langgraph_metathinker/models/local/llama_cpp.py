"""The llama.cpp runtime. On a CPU it starts and reads prompts much faster than mistral.rs."""

import json
import os
import secrets
import threading
from collections.abc import Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from langgraph_metathinker.models.local.conversion import converted
from langgraph_metathinker.models.local.runtime import (
    Delta,
    Request,
    delaying_exit,
    exiting,
    prompt_too_long,
    usable_cores,
)


class LlamaCpp:
    def __init__(self, folder: Path, quantization: str, context_tokens: int) -> None:
        # By default a thread spins for long while it waits, which stalls the others on a busy machine.
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
        import xllamacpp

        longest = json.loads((folder / "config.json").read_bytes())["max_position_embeddings"]
        self._context_tokens = min(context_tokens, longest)
        params = xllamacpp.CommonParams()
        params.model.path = str(converted(folder, quantization))
        params.n_ctx = self._context_tokens
        params.n_parallel = 1
        params.n_batch = 128  # a call can be cancelled between two batches of its prompt
        params.cache_ram_mib = 1024  # for the prefixes of recent prompts
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _thread_count()
        params.warmup = params.fit_params = params.ui = False
        params.verbosity = -1
        # The library always listens on a port. We call it directly, so a random key keeps others out.
        params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [secrets.token_hex()]
        self.server = xllamacpp.Server(params)

    def stream(self, request: Request) -> Iterator[Delta]:
        body = {
            "messages": request.messages,
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "stop": request.stop or [],
            "chat_template_kwargs": {"enable_thinking": request.thinking},
            "stream": True,
            "timings_per_token": True,
            "return_progress": True,
        }
        if request.json_schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": request.json_schema}}
        for chunk in self._chunks(body):
            if error := chunk.get("error", None if "choices" in chunk else chunk):
                if error.get("type") == "exceed_context_size_error":
                    raise prompt_too_long(self._context_tokens)
                raise ValueError(f"The local model failed: {error.get('message')}")
            choice, counts = chunk["choices"][0], chunk.get("timings", {})
            yield Delta(
                text=choice["delta"].get("content") or "",
                thinking=choice["delta"].get("reasoning_content") or "",
                output_tokens=counts.get("predicted_n", 0),
                input_tokens=counts.get("cache_n", 0) + counts.get("prompt_n", 0),
                finish_reason=choice["finish_reason"],
            )

    def _chunks(self, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """llama.cpp hands chunks to a callback and blocks until the last, so it gets a thread of its own."""
        chunks: SimpleQueue[dict[str, Any] | None] = SimpleQueue()
        cancelled = threading.Event()

        def receive(chunk: dict[str, Any]) -> bool:
            chunks.put(chunk)
            return cancelled.is_set() or exiting.is_set()

        def call() -> None:
            try:
                with delaying_exit():
                    self.server.handle_chat_completions(body, receive)
            except Exception as error:
                chunks.put({"error": {"message": str(error)}})
            finally:
                chunks.put(None)

        def next_chunk() -> dict[str, Any] | None:
            with delaying_exit():
                chunk = chunks.get()
            if exiting.is_set():  # a reply that the exit cut short must not pass for a whole one
                raise SystemExit
            return chunk

        threading.Thread(target=call, daemon=True).start()
        try:
            yield from iter(next_chunk, None)
        finally:
            cancelled.set()


def _thread_count() -> int:
    chosen = os.getenv("OMP_NUM_THREADS", "")
    # Writing is bound by the memory's speed, so a large machine's further cores only add waiting.
    return int(chosen) if chosen.isdecimal() and int(chosen) else min(usable_cores(), 8)
