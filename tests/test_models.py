import asyncio
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Literal

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage, SystemMessage
from pydantic import BaseModel
from tokenizers import Tokenizer

from langgraph_metathinker.models import DEFAULT_LOCAL_MODEL, LocalChatModel, default_model_name, load_model
from langgraph_metathinker.models.local.conversion import converted
from langgraph_metathinker.models.local.weights import model_folder
from tests.real_model import HUB_ID, small_model  # noqa: F401

CAPITAL = "What is the capital of France?"
STORY = "Write a very long story about a lighthouse."


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    prefixes = ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AZURE_", "LANGSMITH_", "METATHINKER_")
    for variable in [name for name in os.environ if name.startswith(prefixes)]:
        monkeypatch.delenv(variable)


@pytest.fixture(scope="module", params=["Q8_0", None], ids=["llama.cpp", "mistral.rs"])
def model(small_model, request):  # noqa: F811
    return LocalChatModel(model=HUB_ID, quantization=request.param, max_tokens=16)


@pytest.fixture
def saved_folder(small_model, tmp_path, tmp_path_factory, monkeypatch):  # noqa: F811
    """The small model as transformers 5 saves it, with a context of 64 tokens."""
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", tmp_path_factory.mktemp("assets"))
    source = model_folder(HUB_ID)
    for name in ["model.safetensors", "tokenizer.json", "generation_config.json"]:
        (tmp_path / name).symlink_to(source / name)
    config = json.loads((source / "config.json").read_text())
    config["rope_parameters"] = {"rope_theta": config.pop("rope_theta"), "rope_type": "default"}
    config["dtype"] = config.pop("torch_dtype")
    config["max_position_embeddings"] = 64
    (tmp_path / "config.json").write_text(json.dumps(config))
    tokenizer = json.loads((source / "tokenizer_config.json").read_text())
    (tmp_path / "chat_template.jinja").write_text(tokenizer.pop("chat_template"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    return tmp_path


@pytest.fixture
def server():
    """Streams one OpenAI reply to a POST, keeps the requests, and has nothing to GET."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        def do_POST(self):
            httpd.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            choice = {"index": 0, "delta": {"role": "assistant", "content": "Paris"}, "finish_reason": "stop"}
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests, httpd.url = [], f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield httpd
        httpd.shutdown()


class Tokens(BaseCallbackHandler):
    def __init__(self):
        self.seen = []
        self.started = threading.Event()

    def on_llm_new_token(self, token, **kwargs):
        self.seen.append(token)
        self.started.set()


class WatchedRuntime:
    """Tells when the runtime's stream is dropped, which is what stops it, and whether it had ended."""

    def __init__(self, runtime):
        self.runtime = runtime
        self.dropped = threading.Event()
        self.ended = False

    def stream(self, request):
        try:
            yield from self.runtime.stream(request)
            self.ended = True
        finally:
            self.dropped.set()


@pytest.fixture
def watched(model):
    copy = model.model_copy(update={"max_tokens": 2000})
    copy._runtime = WatchedRuntime(model._runtime)
    return copy


def run_python(code, **variables):
    command = [sys.executable, "-c", f"from langgraph_metathinker.models import load_model\n{code}"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def refusal(name, kind=ValueError):
    with pytest.raises(kind) as caught:
        load_model(name)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_the_default_is_the_named_model_then_a_provider_with_a_key_then_local(monkeypatch):
    assert default_model_name() == DEFAULT_LOCAL_MODEL
    for variable, start in [
        ("GEMINI_API_KEY", "google_genai:"),
        ("ANTHROPIC_API_KEY", "anthropic:"),
        ("OPENAI_API_KEY", "openai:"),
        ("METATHINKER_MODEL", "ollama:mine"),
    ]:
        monkeypatch.setenv(variable, "ollama:mine")
        assert default_model_name().startswith(start)


def test_a_chat_model_is_used_as_it_is():
    wrapped = FakeListChatModel(responses=["hi"]).with_retry()
    assert load_model(wrapped) is wrapped


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        (None, "pass a LangChain chat model"),
        ("gpt-6-luna", "provider:name"),
        ("local:", "local:<hub id or folder>"),
        ("opnai:gpt", "use one of local, anthropic"),
        ("openai:gpt", "set OPENAI_API_KEY"),
        ("anthropic:claude", "set ANTHROPIC_API_KEY"),
        ("google_genai:gemini", "set GOOGLE_API_KEY"),
        ("azure_openai:gpt", "AZURE_OPENAI"),
        ("local:./no/such/folder", "There is no folder"),
        ("local:not a hub id", "check the name"),
    ],
)
def test_a_bad_name_or_a_missing_key_names_its_remedy(name, remedy):
    assert remedy in refusal(name)


@pytest.mark.parametrize(
    ("module", "name", "remedy"),
    [
        ("mistralrs", DEFAULT_LOCAL_MODEL, 'pip install ".[local]"'),
        ("langchain_groq", "groq:llama", "pip install langchain-groq"),
    ],
)
def test_a_missing_package_names_its_remedy(monkeypatch, module, name, remedy):
    monkeypatch.setitem(sys.modules, module, None)
    assert remedy in refusal(name, ImportError)


def test_a_model_that_the_hub_lacks_names_its_remedy(server, tmp_path):
    result = run_python("load_model('local:nobody/nothing')", HF_ENDPOINT=server.url, HF_HOME=str(tmp_path))
    assert result.stderr.splitlines()[-1].startswith("ValueError: 'nobody/nothing' is not a folder and could")


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.safetensors", None, "lacks *.safetensors"),
        ("chat_template.jinja", None, "lacks a chat template"),
        ("model.safetensors.index.json", '{"weight_map": {"w": "2.safetensors"}}', "lacks 2.safetensors"),
        ("config.json", '{"architectures": ["Unheard"]}', "cannot load"),
        ("model.safetensors", "not weights", "cannot load"),
    ],
)
def test_a_broken_folder_says_what_is_wrong(saved_folder, file, content, cause):
    (saved_folder / file).unlink(missing_ok=True)
    if content:
        (saved_folder / file).write_text(content)
    assert cause in refusal(f"local:{saved_folder}")


@pytest.mark.parametrize(
    ("name", "sent"),
    [("gpt-6-luna@low", ("gpt-6-luna", "low")), ("mine@20260101", ("mine@20260101", None))],
)
def test_a_name_may_end_in_a_thinking_level(monkeypatch, name, sent):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    model = load_model(f"openai:{name}")
    assert (model.model_name, model.reasoning_effort) == sent


def test_another_openai_server_needs_no_key_and_is_asked_for_usage(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert "".join(chunk.text for chunk in load_model("openai:qwen3:8b").stream(CAPITAL)) == "Paris"
    [request] = server.requests
    assert (request["model"], request["stream_options"]) == ("qwen3:8b", {"include_usage": True})


def test_the_local_model_answers_and_counts_as_its_tokenizer_does(model):
    reply = model.invoke([SystemMessage("Be brief."), HumanMessage([{"type": "text", "text": CAPITAL}])])
    assert "Paris" in reply.text
    assert reply.response_metadata["normalized_finish_reason"] == "stop"
    tokenizer = Tokenizer.from_file(str(model_folder(HUB_ID) / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 encodes only after this.
        tokenizer = tokenizer.compile()
    prompt = (
        f"<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n{CAPITAL}<|im_end|>\n"
        "<|im_start|>assistant\n"
    )
    assert reply.usage_metadata["input_tokens"] == len(tokenizer.encode(prompt).ids)
    assert reply.usage_metadata["output_tokens"] == len(tokenizer.encode(f"{reply.text}<|im_end|>").ids)


def test_a_copy_with_a_cap_shares_the_runtime_and_reports_the_cut(model):
    capped = model.model_copy(update={"max_tokens": 3})
    reply = capped.invoke(STORY)
    assert capped._runtime is model._runtime
    assert reply.usage_metadata["output_tokens"] == 3
    assert reply.response_metadata["finish_reason"] == "length"
    assert reply.response_metadata["normalized_finish_reason"] == "length"


def test_a_stop_sequence_ends_the_reply(model):
    assert model.invoke(CAPITAL, stop=[" is"]).text == model.invoke(CAPITAL).text.partition(" is")[0]


def test_an_image_is_refused(model):
    with pytest.raises(ValueError, match="reads only text"):
        model.invoke([HumanMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}])])


@pytest.mark.parametrize("method", ["invoke", "ainvoke", "stream", "astream"])
async def test_each_token_reaches_the_callbacks_once(model, method):
    tokens = Tokens()
    result = getattr(model, method)(CAPITAL, {"callbacks": [tokens]})
    if method == "ainvoke":
        result = await result
    elif method != "invoke":
        first, *rest = list(result) if method == "stream" else [chunk async for chunk in result]
        result = first + rest
    expected = model.invoke(CAPITAL)
    assert len(tokens.seen) > 3
    assert "".join(tokens.seen) == result.text == expected.text
    assert result.usage_metadata == expected.usage_metadata


def test_calls_from_threads_get_their_own_replies(model):
    questions = [CAPITAL, "What is the capital of Japan?", "In one word, what is the capital city of Italy?"]
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(model.invoke, questions * 2))
    for reply, city in zip(replies, ["Paris", "Tokyo", "Rome"] * 2, strict=True):
        assert city in reply.text


def test_closing_the_stream_stops_the_runtime(watched):
    stream = watched.stream(STORY)
    next(stream)
    stream.close()
    assert watched._runtime.dropped.is_set()
    assert not watched._runtime.ended


async def test_the_loop_runs_during_a_call_and_cancelling_stops_the_runtime(watched):
    tokens = Tokens()
    call = asyncio.create_task(watched.ainvoke(STORY, {"callbacks": [tokens]}))
    await asyncio.to_thread(tokens.started.wait)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert await asyncio.to_thread(watched._runtime.dropped.wait, 120)
    assert not watched._runtime.ended


def test_a_process_prints_nothing_and_exits_cleanly_in_the_middle_of_a_call(model):
    result = run_python(f"""
import threading
from langgraph_metathinker.models import LocalChatModel
model, started = LocalChatModel(model={HUB_ID!r}, quantization={model.quantization!r}), threading.Event()
def read():
    for _ in model.stream({STORY!r}):
        started.set()
for _ in range(6):
    threading.Thread(target=read, daemon=True).start()
started.wait()
""")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_folder_saved_by_transformers_loads_and_keeps_to_its_context(saved_folder, model):
    saved = LocalChatModel(model=str(saved_folder), quantization=model.quantization, max_tokens=16)
    assert saved.invoke(CAPITAL).text == model.invoke(CAPITAL).text
    assert saved.invoke(STORY, max_tokens=100).response_metadata["finish_reason"] == "length"
    with pytest.raises(ValueError, match="longer than the 64 tokens"):
        saved.invoke("word " * 100)


def test_two_models_of_one_name_share_their_weights(model):
    assert LocalChatModel(model=HUB_ID, quantization=model.quantization)._runtime is model._runtime


def test_a_folder_is_converted_once_and_again_after_it_changes(saved_folder):
    first = converted(saved_folder, "Q8_0")
    written = first.stat().st_mtime_ns
    assert converted(saved_folder, "Q8_0").stat().st_mtime_ns == written

    (saved_folder / "chat_template.jinja").write_text("{{ messages[0].content }} retrained")
    assert b"retrained" in converted(saved_folder, "Q8_0").read_bytes()
    assert not first.exists()


def test_a_model_runs_where_no_converted_copy_can_be_kept(saved_folder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", saved_folder / "config.json")
    assert "Paris" in load_model(f"local:{saved_folder}").invoke(CAPITAL, max_tokens=10).text


def test_a_model_that_cannot_think_takes_only_none(model):
    assert model.profile["reasoning_effort_levels"] == ["none"]
    assert "Paris" in model.model_copy(update={"reasoning_effort": "none"}).invoke(CAPITAL).text
    with pytest.raises(ValueError, match="no thinking level 'high': use none"):
        LocalChatModel(model=HUB_ID, reasoning_effort="high")


def test_a_forced_tool_call_fits_the_schema(model):
    class Capital(BaseModel):
        city: Literal["Paris", "Rome"]

    reply = model.bind_tools([Capital], tool_choice="any").invoke(CAPITAL, max_tokens=60)
    [call] = reply.tool_calls
    assert (call["name"], reply.text) == ("Capital", "")
    Capital(**call["args"])
