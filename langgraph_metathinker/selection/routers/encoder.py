"""A pretrained sentence encoder, run by ONNX Runtime."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from langgraph_metathinker.selection.routers.lines import Vector

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
# A router's weights hold only for the vectors that they were fitted on.
_PINNED = {DEFAULT_ENCODER: "751bff37182d3f1213fa05d7196b954e230abad9"}
MAX_TOKENS = 256
_START_TOKENS, _END_TOKENS = 48, 16
# MAX_TOKENS never span more characters than this, so the rest of a long question is not tokenized.
_MAX_CHARACTERS = 16 * MAX_TOKENS
# Set in the tokenizer's JSON, because the methods for it differ between versions of the library.
_LENGTHS = {
    "padding": None,
    "truncation": {"max_length": MAX_TOKENS, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
}


class Encoder:
    """Turns a text into a unit vector: the mean of its tokens' vectors."""

    def __init__(self, name: str) -> None:
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer

        self.name, tokenizer_file, model_file = _files(name)
        """What loads these same files anywhere: a whole path, or `id@commit`."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a question is small, and many turns may run at once
        try:
            tokenizer = Tokenizer.from_str(json.dumps(json.loads(tokenizer_file.read_bytes()) | _LENGTHS))
            self._session = onnxruntime.InferenceSession(model_file, options, ["CPUExecutionProvider"])
        except Exception as error:  # neither library has a narrower base class
            raise ValueError(f"The encoder {name!r} has a damaged file: {error}") from error
        # From tokenizers 1.0 on, only a compiled tokenizer can encode.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self._input_names = [each.name for each in self._session.get_inputs()]

    def embed(self, text: str) -> Vector:
        """The vector of the text's first 256 tokens."""
        return self._mean_vector(self._token_ids(text[:_MAX_CHARACTERS]))

    def embed_ends(self, text: str) -> Vector:
        """The vector of the text's first 48 and last 16 tokens, which bounds the time that it takes."""
        start = self._token_ids(text[:_MAX_CHARACTERS])
        if len(start) <= _START_TOKENS + _END_TOKENS:
            return self._mean_vector(start)
        end = self._token_ids(text[-10 * _END_TOKENS :])
        return self._mean_vector(start[:_START_TOKENS] + end[-_END_TOKENS:])

    def _token_ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text.encode(errors="replace").decode()).ids)  # no lone surrogates

    def _mean_vector(self, token_ids: list[int]) -> Vector:
        ids = np.array([token_ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors = self._session.run(None, {name: inputs[name] for name in self._input_names})[0]
        mean: Vector = vectors[0].mean(axis=0, dtype=np.float64)
        return mean / (np.linalg.norm(mean) or 1)


@cache
def load_encoder(name: str) -> Encoder:
    """`name` is a folder or a Hugging Face `id[@revision]`, with `tokenizer.json` and `onnx/model.onnx`."""
    return load_encoder(f"{name}@{_PINNED[name]}") if name in _PINNED else Encoder(name)


def _files(name: str) -> tuple[str, Path, Path]:
    folder = Path(name).expanduser()
    if folder.is_dir() or folder.is_absolute() or name.startswith("."):
        for file in (files := (folder / "tokenizer.json", folder / "onnx" / "model.onnx")):
            if not file.is_file():
                raise ValueError(f"The encoder's file {file} does not exist.")
        return str(folder.resolve()), *files
    repository, _, revision = name.partition("@")
    tokenizer_file = _download(repository, "tokenizer.json", revision or None)
    commit = tokenizer_file.parent.name
    return f"{repository}@{commit}", tokenizer_file, _download(repository, "onnx/model.onnx", commit)


def _download(repository: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, file, revision=revision)  # this makes no request
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(repository, file, revision=revision)
        )
    except Exception as error:  # The hub raises OSError, ValueError and its HTTP client's own errors.
        raise ValueError(
            f"The encoder {repository!r} is not a folder, and its {file} could not be downloaded from "
            f"Hugging Face ({type(error).__name__}): check the name and the connection."
        ) from error
