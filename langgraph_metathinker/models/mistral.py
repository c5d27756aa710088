"""Start mistral.rs on a model's files, and read its replies."""

import atexit
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from langgraph_metathinker.models.files import model_folder

if TYPE_CHECKING:
    from mistralrs import ChatCompletionRequest, Runner

# An engine raises "Already borrowed" if two threads hand it a request at once.
_sending = threading.Lock()


def start_engine(name: str, quantization: str | None) -> "Runner":
    """Load the model `name`, a path or a Hugging Face id, into memory."""
    if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
        raise ImportError(
            'A local model needs the "local" extra: run `pip install ".[local]"` in the checkout, '
            "or `pip install mistralrs huggingface-hub`."
        )
    folder = model_folder(name)
    # The engine logs to standard output, where results go.
    os.environ.setdefault("RUST_LOG", "off")
    # Its threads wait for each other by spinning: with one on every core, any other work stalls them all.
    os.environ.setdefault("CANDLE_NUM_THREADS", str(max(1, _usable_cores() // 2)))
    import mistralrs

    try:
        with _with_flat_rope_settings(folder) as readable:
            weights = mistralrs.Which.Plain(str(readable), dtype=mistralrs.ModelDType.F32)
            # One call at a time: a batch of prompts fails on quantized weights on a CPU.
            return mistralrs.Runner(weights, max_seqs=1, in_situ_quant=quantization)  # type: ignore[arg-type]
    except ValueError as error:
        reason = " ".join(str(error).split())
        raise ValueError(
            f"mistral.rs cannot load {name!r} ({reason}): name a text model that it supports."
        ) from error


def stream_reply(engine: Any, request: "ChatCompletionRequest") -> Iterator[Any]:
    """The pieces of a reply. The engine stops writing when this generator is closed or dropped."""
    with _sending, _delaying_exit():
        context_length = engine.max_sequence_length()
        pieces = engine.send_chat_completion_request(request)
    try:
        while True:
            with _delaying_exit():
                piece = next(pieces, None)
            if piece is None:
                return
            yield piece
    except ValueError as error:
        if "Prompt sequence length" not in str(error):
            raise
        raise ValueError(
            f"The prompt is longer than the {context_length} tokens that the local model can read: "
            "shorten it, or name a model with a longer context."
        ) from None
    finally:
        # Only dropping its stream stops the engine, and a traceback would keep this frame alive.
        del pieces


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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


# Python aborts if a daemon thread returns from the engine while the interpreter is shutting down.
_changed = threading.Condition()
_threads_inside: set[int] = set()
_callers: WeakSet[threading.Thread] = WeakSet()
_exiting = threading.Event()


@contextmanager
def _delaying_exit() -> Iterator[None]:
    """Make an exit wait for this block. Once an exit has begun, end the thread quietly instead."""
    with _changed:
        if _exiting.is_set():
            raise SystemExit
        _callers.add(threading.current_thread())
        _threads_inside.add(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _threads_inside.remove(threading.get_ident())
            _changed.notify_all()


@atexit.register
def _wait_for_callers() -> None:
    with _changed:
        _exiting.set()
        _changed.wait_for(lambda: not _threads_inside)
    # These threads still run pydantic's native code as they end. An idle one never ends, hence the timeout.
    for thread in list(_callers):
        if thread.daemon:
            thread.join(timeout=1)
