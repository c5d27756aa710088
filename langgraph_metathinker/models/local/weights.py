"""Find a local model's files, downloading them when they are not on disk yet."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

_WANTED = ["*.safetensors", "*.json", "*.jinja"]
# Subfolders hold other formats of the same weights, such as ONNX.
_UNWANTED = ["*/*"]


def model_folder(name: str) -> Path:
    """The folder that holds the model `name`, which is a path or a Hugging Face id."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if name.startswith((".", "~")) or folder.is_absolute():
            raise ValueError(f"There is no folder {name!r}: name a model's folder or its Hugging Face id.")
        folder = _from_hub(name)
    if missing := _missing_parts(folder):
        raise ValueError(
            f"{name!r} lacks {', '.join(missing)}: name a chat model in safetensors format, "
            "saved with its tokenizer by `save_pretrained`."
        )
    return folder.resolve()


def chat_template(folder: Path) -> str:
    """The Jinja text that turns messages into the model's prompt. It is empty if the folder has none."""
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8")
    file = next(folder.glob("chat_template.json"), folder / "tokenizer_config.json")
    template = json.loads(file.read_bytes()).get("chat_template") or ""
    if isinstance(template, list):  # several templates, each with a name
        template = {each["name"]: each["template"] for each in template}.get("default", "")
    return str(template)


def fingerprint(folder: Path) -> str:
    """A short text that changes when a model is saved into the folder again."""
    files = sorted(file for pattern in _WANTED for file in folder.glob(pattern))
    versions = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(versions).encode()).hexdigest()[:16]


def _from_hub(hub_id: str) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(*, cached: bool) -> Path:
        return Path(
            snapshot_download(
                hub_id, allow_patterns=_WANTED, ignore_patterns=_UNWANTED, local_files_only=cached
            )
        )

    # A model that is on disk starts with no request and no progress bar.
    with suppress(OSError, ValueError):
        if not _missing_parts(folder := fetch(cached=True)):
            return folder
    try:
        return fetch(cached=False)
    except Exception as error:  # The hub raises OSError, ValueError and its HTTP client's own errors.
        raise ValueError(
            f"{hub_id!r} is not a folder and could not be downloaded from Hugging Face "
            f"({type(error).__name__}): check the name and the connection, or set HF_TOKEN for a gated model."
        ) from error


def _missing_parts(folder: Path) -> list[str]:
    needed = ["config.json", "tokenizer.json", "tokenizer_config.json", *_weight_files(folder)]
    missing = [pattern for pattern in needed if not any(folder.glob(pattern))]
    if not missing and not chat_template(folder):
        return ["a chat template"]
    return missing


def _weight_files(folder: Path) -> list[str]:
    # An interrupted download can leave some shards out.
    index = folder / "model.safetensors.index.json"
    if index.is_file():
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    return ["*.safetensors"]
