"""Convert a SmolLM model to GGUF, the format that llama.cpp reads, and keep the result on disk."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from langgraph_metathinker.models.local.runtime import usable_cores
from langgraph_metathinker.models.local.weights import chat_template, fingerprint

QUANTIZATIONS = ("Q8_0", "Q4_0")
_WEIGHTS_PER_BLOCK = 32

# llama.cpp cannot read tokenizer.json's rules for splitting text, and has a name for each set of them.
_SPLITTING_RULES = {
    ("llama", "Digits", "ByteLevel"): "smollm",
    ("smollm3", "Split", "ByteLevel"): "smaug-bpe",
}


def is_convertible(folder: Path) -> bool:
    """Whether the model is built like SmolLM2 or SmolLM3, as one fine-tuned from them is."""
    config = _read(folder, "config.json")
    return (
        _splitting_rules(config, _read(folder, "tokenizer.json")) is not None
        and _rope(config).get("rope_type", _rope(config).get("type", "default")) == "default"
        and all(config[size] % _WEIGHTS_PER_BLOCK == 0 for size in ("hidden_size", "intermediate_size"))
        and "quantization_config" not in config
    )


def converted(folder: Path, quantization: str) -> Path:
    """The model's GGUF file in the Hugging Face cache. It is written if the folder is new or has changed."""
    from filelock import FileLock
    from huggingface_hub import cached_assets_path

    cache = cached_assets_path("langgraph-metathinker", "gguf", "--".join(folder.parts[1:])[-200:])
    file = cache / f"{quantization}-{fingerprint(folder)}.gguf"
    if not file.exists():
        with FileLock(cache / "lock"):
            if not file.exists():  # another process may have written it meanwhile
                for outdated in cache.glob(f"{quantization}-*"):
                    outdated.unlink()
                _write(folder, file.with_suffix(".partial"), quantization)
                file.with_suffix(".partial").rename(file)
    return file


def _write(folder: Path, file: Path, quantization: str) -> None:
    import gguf

    config = _read(folder, "config.json")
    writer = gguf.GGUFWriter(file, config["model_type"])
    for key, value in _metadata(folder, config).items():
        # llama.cpp wants every count unsigned, where `get_type` would choose a signed type.
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, (data, data_type) in _tensors(folder, config, quantization).items():
        if renamed := names.get_name(name, try_suffixes=(".weight", ".bias")):
            writer.add_tensor(renamed, data, raw_dtype=data_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _metadata(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    from gguf import TokenType

    tokenizer = _read(folder, "tokenizer.json")
    tokens = [f"<unused {number}>" for number in range(config["vocab_size"])]
    types = [TokenType.UNUSED] * len(tokens)
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], types[number] = text, TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        types[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    merges = tokenizer["model"]["merges"]
    end = config["eos_token_id"]
    architecture = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config.get("num_key_value_heads", config["num_attention_heads"]),
        "attention.key_length": _head_size(config),
        "attention.value_length": _head_size(config),
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": float(_rope(config)["rope_theta"]),
    }
    return {
        **{f"{config['model_type']}.{key}": value for key, value in architecture.items()},
        "tokenizer.chat_template": chat_template(folder),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": _splitting_rules(config, tokenizer),
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [int(each) for each in types],
        "tokenizer.ggml.merges": [pair if isinstance(pair, str) else " ".join(pair) for pair in merges],
        "tokenizer.ggml.bos_token_id": config.get("bos_token_id") or 0,
        "tokenizer.ggml.eos_token_id": end[-1] if isinstance(end, list) else end,
        "tokenizer.ggml.add_bos_token": False,
    }


def _tensors(folder: Path, config: dict[str, Any], quantization: str) -> dict[str, tuple[Any, Any]]:
    """Each tensor's data and GGUF type, by its name in the safetensors files."""
    import gguf
    import ml_dtypes  # noqa: F401  # lets numpy read bfloat16
    from safetensors import safe_open

    files = {}
    for file in folder.glob("*.safetensors"):
        with safe_open(file, "np") as tensors:
            files.update(dict.fromkeys(tensors.keys(), file))

    def convert(name: str) -> tuple[Any, Any]:
        with safe_open(files[name], "np") as tensors:
            data = tensors.get_tensor(name)
        if ".q_proj." in name or ".k_proj." in name:
            # transformers rotates row i of a head with row i + half. llama.cpp rotates neighbouring rows.
            data = (
                data.reshape(-1, 2, _head_size(config) // 2, *data.shape[1:])
                .swapaxes(1, 2)
                .reshape(data.shape)
            )
        # Four bits cost too much accuracy in the matrix that predicts the next token.
        matrix_type = quantization if ".layers." in name else "Q8_0"
        data_type = gguf.GGMLQuantizationType[matrix_type if data.ndim > 1 else "F32"]
        return gguf.quantize(data.astype("float32"), data_type), data_type

    with ThreadPoolExecutor(min(usable_cores(), 4)) as threads:
        return dict(zip(files, threads.map(convert, files), strict=True))


def _splitting_rules(config: dict[str, Any], tokenizer: dict[str, Any]) -> str | None:
    steps = [step["type"] for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])]
    return _SPLITTING_RULES.get((config.get("model_type", ""), *steps))


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    """The position settings, which transformers 5 moved into `rope_parameters`."""
    nested = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return {"rope_theta": config.get("rope_theta", 10_000), **nested}


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _read(folder: Path, name: str) -> Any:
    return json.loads((folder / name).read_bytes())
