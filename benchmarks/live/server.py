"""Serve a SmolLM model to many clients at once, behind OpenAI's chat route. It needs the `sft` extra.

    python -m benchmarks.live.server HuggingFaceTB/SmolLM3-3B --port 8901
    python -m benchmarks.live.server HuggingFaceTB/SmolLM3-3B --check

A measurement needs throughput and not a quick single reply. This runs all open requests as one batch, with
8-bit weights and activations, which on a core with AVX-512 VNNI is several times faster than llama.cpp.
It always takes the likeliest token. If a request turns `enable_thinking` on, it thinks as `local:` does.
"""

import argparse
import json
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue

import torch
from safetensors.torch import load_file
from scipy.linalg import hadamard
from torch.nn.functional import rms_norm, silu
from transformers import AutoModelForCausalLM, AutoTokenizer

from langgraph_metathinker.models.local.model import told_to_think
from langgraph_metathinker.models.local.weights import model_folder

README = Path(__file__).parents[2] / "README.md"
MAX_BATCH = 160
MAX_PROMPT_TOKENS_A_STEP = 256
BLOCK = 64
ROTATION = torch.tensor(hadamard(BLOCK) / BLOCK**0.5, dtype=torch.float32)


def quantize(rows):
    """Rows in 8 bits, with their scales. The rotation spreads outliers, and cancels out in a product."""
    rows = (rows.float().reshape(-1, BLOCK) @ ROTATION).view(rows.shape)
    scales = rows.abs().amax(1, keepdim=True).clamp_(min=1e-12) / 127
    return rows.div_(scales).round_(), scales


class Linear:
    def __init__(self, *weights):
        values, scales = quantize(torch.cat(weights))
        packed = torch.ops.onednn.qlinear_prepack(values.to(torch.int8), [MAX_BATCH, values.shape[1]])
        self.weights = packed, scales.flatten(), torch.zeros(len(values), dtype=torch.long)

    def __call__(self, rows):
        values, scales = quantize(rows)
        inputs = values.add_(128).to(torch.uint8), 1.0, 128
        output = None, 1.0, 0, torch.float32, "none", [], ""
        return torch.ops.onednn.qlinear_pointwise(*inputs, *self.weights, *output).mul_(scales)


@dataclass
class Sequence:
    unread: list[int]
    max_tokens: int = 0
    prefix: tuple[int, ...] = ()
    """The tokens before the last message. Requests in one style share them, and their cache."""
    cache: torch.Tensor | None = None
    prefix_cache: torch.Tensor | None = None
    length: int = 0
    written: list[int] = field(default_factory=list)
    done: threading.Event = field(default_factory=threading.Event)


class Model:
    def __init__(self, folder):
        self.config = config = json.loads((folder / "config.json").read_bytes())
        weights = {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.head_size = config["hidden_size"] // self.heads
        self.frequencies = config["rope_theta"] ** -(torch.arange(0, self.head_size, 2) / self.head_size)
        self.embedding, self.last_norm = weights["model.embed_tokens.weight"], weights["model.norm.weight"]
        self.output = Linear(self.embedding)

        def layer(number):
            def get(*names):
                return [weights[f"model.layers.{number}.{name}.weight"] for name in names]

            return (
                *get("input_layernorm", "post_attention_layernorm"),
                Linear(*get("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")),
                Linear(*get("self_attn.o_proj")),
                Linear(*get("mlp.gate_proj", "mlp.up_proj")),
                Linear(*get("mlp.down_proj")),
            )

        self.layers = [layer(number) for number in range(config["num_hidden_layers"])]
        self.has_positions = config.get("no_rope_layers", [1] * len(self.layers))
        self._read_prefix = lru_cache(32)(self._read_prefix)

    def start(self, sequence):
        room = len(sequence.unread) + sequence.max_tokens
        sequence.cache = torch.empty(len(self.layers), 2, self.kv_heads, room, self.head_size)
        if sequence.prefix:
            sequence.prefix_cache = self._read_prefix(sequence.prefix)
        return sequence

    def read(self, batch):
        """The hidden state of each unread token of each sequence."""
        sizes = [len(each.unread) for each in batch]
        starts = [len(each.prefix) + each.length for each in batch]
        positions = [start + n for start, size in zip(starts, sizes, strict=True) for n in range(size)]
        angles = (torch.tensor(positions)[:, None] * self.frequencies).repeat(1, 2)[:, None]
        cos, sin, half = angles.cos(), angles.sin(), self.head_size // 2
        hidden = self.embedding[[token for each in batch for token in each.unread]].float()
        for number, (norm1, norm2, qkv, project, gate_up, down) in enumerate(self.layers):
            heads = qkv(self._norm(hidden, norm1)).view(len(hidden), -1, self.head_size)
            if self.has_positions[number]:
                qk = heads[:, : -self.kv_heads]
                qk.copy_(qk * cos + torch.cat([-qk[..., half:], qk[..., :half]], -1) * sin)
            queries = (heads[:, : self.heads] / self.head_size**0.5).unflatten(1, (self.kv_heads, -1))
            entries = heads[:, self.heads :].unflatten(1, (2, -1)).permute(1, 2, 0, 3)
            parts = zip(batch, queries.transpose(0, 1).split(sizes, 1), entries.split(sizes, 2), strict=True)
            attended = torch.cat([self._attend(number, *part) for part in parts], 1)
            hidden += project(attended.transpose(0, 1).flatten(1))
            gate, up = gate_up(self._norm(hidden, norm2)).chunk(2, 1)
            hidden += down(silu(gate).mul_(up))
        for each, size in zip(batch, sizes, strict=True):
            each.length += size
        return self._norm(hidden, self.last_norm).split(sizes)

    def _attend(self, layer, sequence, queries, entries):
        size, cache = queries.shape[1], sequence.cache[layer]
        end = sequence.length + size
        cache[:, :, sequence.length : end] = entries
        keys, values = cache[:, :, :end]
        flat = queries.flatten(1, 2)
        scores = flat.bmm(keys.mT)
        if size > 1:
            is_later = torch.arange(end) > torch.arange(sequence.length, end)[:, None, None]
            scores.unflatten(1, (size, -1)).masked_fill_(is_later, -torch.inf)
        if not sequence.prefix:
            return scores.softmax(-1).bmm(values).view(queries.shape)
        prefix_keys, prefix_values = sequence.prefix_cache[layer]
        weights = torch.cat([scores, flat.bmm(prefix_keys.mT)], -1).softmax(-1)
        return weights[..., :end].bmm(values).baddbmm_(weights[..., end:], prefix_values).view(queries.shape)

    def _read_prefix(self, tokens):
        self.read([sequence := self.start(Sequence(list(tokens)))])
        return sequence.cache

    def _norm(self, hidden, weight):
        return rms_norm(hidden, weight.shape, weight.float(), self.config["rms_norm_eps"])


def generate(model, waiting):
    """Give every running sequence its next token, and let new ones join, for ever."""
    batch = []
    while True:
        joining = 0
        while not batch or (
            len(batch) < MAX_BATCH and joining < MAX_PROMPT_TOKENS_A_STEP and waiting.qsize()
        ):
            batch.append(model.start(waiting.get()))
            joining += len(batch[-1].unread)
        last = torch.stack([hidden[-1] for hidden in model.read(batch)])
        for sequence, token in zip(batch, model.output(last).argmax(1).tolist(), strict=True):
            sequence.unread = [token]
            sequence.written.append(token)
            if token == model.config["eos_token_id"] or len(sequence.written) == sequence.max_tokens:
                sequence.done.set()
        batch = [sequence for sequence in batch if not sequence.done.is_set()]


def complete(request, tokenizer, waiting):
    thinks = request.get("chat_template_kwargs", {}).get("enable_thinking", False)
    messages = told_to_think(request["messages"]) if thinks else request["messages"]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, enable_thinking=thinks, tokenize=False
    )
    cut = prompt.rfind("<|im_start|>user")
    prefix, rest = (tokenizer.encode(part, add_special_tokens=False) for part in (prompt[:cut], prompt[cut:]))
    cap = request.get("max_completion_tokens") or request.get("max_tokens") or 1024
    waiting.put(sequence := Sequence(rest, cap, tuple(prefix)))
    sequence.done.wait()
    written = sequence.written
    finished = written[-1] == tokenizer.eos_token_id
    thinking = 0
    if thinks and written[0] == tokenizer.convert_tokens_to_ids("<think>"):
        closing = tokenizer.convert_tokens_to_ids("</think>")
        thinking = written.index(closing) + 1 if closing in written else len(written)
    text = tokenizer.decode(written[thinking:], skip_special_tokens=True).strip()
    message = {"role": "assistant", "content": text}
    return {
        "id": f"chatcmpl-{id(sequence)}",
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop" if finished else "length"}],
        "usage": {
            "prompt_tokens": len(prefix) + len(rest),
            "completion_tokens": len(written),
            "total_tokens": len(prefix) + len(rest) + len(written),
            "completion_tokens_details": {"reasoning_tokens": thinking},
        },
    }


def serve(model, tokenizer, port):
    waiting = SimpleQueue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(complete(request, tokenizer, waiting)).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    threading.Thread(target=Server(("127.0.0.1", port), Handler).serve_forever, daemon=True).start()
    print(f"Serving on http://127.0.0.1:{port}/v1", flush=True)
    generate(model, waiting)


def check(model, tokenizer, folder):
    """Compare next-token predictions on this project's README with those of transformers in float32."""
    tokens = tokenizer.encode(README.read_text(encoding="utf-8"), add_special_tokens=False)[:400]
    (hidden,) = model.read([model.start(Sequence(tokens[100:], prefix=tuple(tokens[:100])))])
    ours = model.output(hidden).log_softmax(1)
    reference = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    theirs = reference(torch.tensor([tokens])).logits[0, 100:].log_softmax(1)
    same = (ours.argmax(1) == theirs.argmax(1)).sum()
    divergence = (theirs.exp() * (theirs - ours)).sum(1).mean()
    print(f"The same likeliest token at {same} of {len(ours)} places; mean KL divergence {divergence:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--port", type=int, default=8901)
    parser.add_argument("--check", action="store_true", help=check.__doc__)
    args = parser.parse_args()
    folder = model_folder(args.model)
    with torch.inference_mode():
        model, tokenizer = Model(folder), AutoTokenizer.from_pretrained(folder)
        check(model, tokenizer, folder) if args.check else serve(model, tokenizer, args.port)
