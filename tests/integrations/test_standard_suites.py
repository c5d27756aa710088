"""LangChain's own tests of a chat model, on a mock that does what each request asks."""

import json
import re

import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from langgraph_metathinker import ChatMetaThinker
from tests.mock_provider import MockProvider, Say

VALUES = {"string": "text", "integer": 3, "number": 3, "boolean": True, "array": []}


def instance_of(schema):
    if "properties" not in schema:
        return VALUES.get(schema.get("type"), "text")
    return {name: instance_of(each) for name, each in schema["properties"].items()}


def obliging(request):
    body = request.body
    if wanted := body.get("response_format"):
        joke = {"setup": "A cat walks in.", "punchline": "It walks out."}
        return json.dumps(instance_of(wanted["json_schema"]["schema"]) if "json_schema" in wanted else joke)
    if body.get("tools") and body["messages"][-1]["role"] != "tool":
        forced = body.get("tool_choice")
        tools = [each["function"] for each in body["tools"]]
        tool = next(each for each in tools if not isinstance(forced, dict) or each["name"] in str(forced))
        arguments = instance_of({"properties": {}, **tool["parameters"]})
        if quoted := re.search(r"'([^']+)'", request.last) if "customer_name" in arguments else None:
            arguments["customer_name"] = quoted[1]
        return Say("", tool_call=(tool["name"], arguments))
    return "Hello there, how are you?"


class OnAMock:
    chat_model_class = ChatMetaThinker

    @pytest.fixture(autouse=True)
    def serve(self):
        with MockProvider(obliging) as self.provider:
            yield

    @property
    def chat_model_params(self):
        return {"candidates": [self.provider.model(model=name) for name in ("small", "large")]}


class TestUnit(OnAMock, ChatModelUnitTests):
    pass


class TestIntegration(OnAMock, ChatModelIntegrationTests):
    pass
