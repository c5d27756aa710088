"""What programs are written against. These lists may grow, but nothing in them may change."""

import inspect
from operator import attrgetter
from pkgutil import resolve_name

import pytest
from typer.main import get_command

import langgraph_metathinker as package
from langgraph_metathinker.cli import app

SIGNATURES = {
    "create_metathinker": "model * styles selector effort budget checkers domains system_prompt "
    "response_format checkpointer name config_file baseline log audit rollout",
    "Budget": "* max_tokens max_calls max_seconds max_cost",
    "Candidate": "model * name style reasoning_effort price timeout base_url api_key_env",
    "Price": "* input output cached_input cache_write cache_write_1h",
    "Style": "* name description instructions search examples notations",
    "Search": "* frontier width depth",
    "Prompted": "model synthesize",
    "Router": "path cost_weight",
    "Problem": "question choices kind history message",
    "Verdict": "ok reason",
    "Move": "text state answer dead_end",
    "Game24": "finish",
    "create_reasoning_tool": "graph * name description",
    "MetaThinkerMiddleware": "* candidates styles selector effort budget checkers config_file baseline log "
    "audit rollout",
    "Domain.recognize": "self question",
    "Domain.check": "self start answer",
    "Domain.play": "self state line",
    "Domain.describe": "self state",
    "Domain.find_answer": "self start reply finished",
    "Domain.solve": "self start seconds",
}
OTHER_EXPORTS = {"ChatMetaThinker", "RequestLog", "feedback", "flush", "verify_game24"}
BUDGET = "--max-tokens --max-calls --max-seconds"
MEASURE = (
    f"--model --price --styles --limit --seed --concurrency {BUDGET} --max-output-tokens --max-total-tokens "
    "--max-total-cost --judge --checker --field"
)
FLAGS = {
    "ask": f"--model --price --style --effort --selector --styles {BUDGET} --max-cost --json",
    "tune": f"--out --max-cost --max-loss --style --encoder --yes {MEASURE} --json",
    "verify": "--target --json",
    "styles": "--styles --json",
    "serve": f"--model --price --host --port --effort --selector --styles {BUDGET} --max-cost",
    "eval": f"--policy --replay --effort {MEASURE} --out --json",
    "collect": f"--style --lambda {MEASURE} --out --json",
    "report": "--out --plot --json",
    "fit": "--out --max-cost --max-loss --candidate --method --cost-weight --style --encoder --json",
    "sft": "--out --export-only --rationale --balanced --limit --styles --base --lora --learning-rate "
    "--batch-size --epochs --max-grad-norm --bf16 --seed --json",
}


def parameters(function):
    names = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in names:
            names.append("*")
        names.append(parameter.name)
    return " ".join(names)


def test_the_exports():
    assert set(package.__all__) == {name.partition(".")[0] for name in SIGNATURES} | OTHER_EXPORTS
    assert list(package.verify_game24.args) == ["expression", "numbers", "target"]


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_signatures(name):
    assert parameters(attrgetter(name)(package)) == SIGNATURES[name]


@pytest.mark.parametrize(
    "name",
    [
        "integrations.langserve:add_metathinker_routes",
        "integrations.openai:add_openai_routes",
        "integrations.langsmith:correctness",
        "integrations.langsmith:tokens",
        "models:LocalChatModel",
        "models:default_model_name",
        "models:load_model",
        "selection.kinds:guess_kind",
    ],
)
def test_the_imports_that_the_docs_show(name):
    assert callable(resolve_name(f"langgraph_metathinker.{name}"))


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags(command):
    flags = {flag for parameter in get_command(app).commands[command].params for flag in parameter.opts}
    assert flags >= set(FLAGS[command].split())
