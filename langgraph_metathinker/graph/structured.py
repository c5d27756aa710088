"""`response_format`: get the result in the user's schema, with the reply in one call where that can be."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, ProviderStrategy, ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage

from langgraph_metathinker.answers import read_json_object
from langgraph_metathinker.graph.prompts import build_prompt
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.models.caller import Call, Caller
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.models.wrappers import innermost
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import Attempt, Structured

MAX_FORMAT_TOKENS = 4096

WITH_REPLY = (
    'Send one object in the given schema. Its "reply" is all that you would otherwise have written, '
    'and its "result" is the outcome.'
)


class ResponseFormat:
    """Takes what `create_agent` takes: a schema, or a strategy around one."""

    def __init__(self, response_format: Any) -> None:
        if isinstance(response_format, AutoStrategy):
            response_format = response_format.schema
        self.strategy = (
            response_format if isinstance(response_format, ProviderStrategy | ToolStrategy) else None
        )
        if isinstance(self.strategy, ProviderStrategy):
            specs = [self.strategy.schema_spec]
        else:
            specs = (self.strategy or ToolStrategy(response_format)).schema_specs
        self.specs = {spec.name: spec for spec in specs}

    def bind_with_reply(self, model: Any) -> Callable[[Any], Any] | None:
        """How a reasoning call asks for its reply and the result together, or None if it cannot."""
        # A schema that refers to its own root would mean something else inside ours.
        if any('"#"' in json.dumps(spec.json_schema) for spec in self.specs.values()):
            return None
        if all(_takes_tools(each) or self._is_native(each) for each in innermost(model)):
            return partial(self.bind, with_reply=True)
        return None

    def split(self, reply: Reply) -> tuple[str, Structured | None]:
        """The text for a person and the result, from a call that was asked for both."""
        name, data = self._written(reply)
        if data is None:
            return reply.text, None
        if isinstance(data.get("reply"), str) and "result" in data:
            text, data = data["reply"], data["result"]
        else:  # the model sent the result alone, perhaps beside its own words
            text = reply.text if name else ""
        return text.strip() or _as_lines(data), Structured(name=name, json=json.dumps(data))

    def read(self, reply: Reply) -> tuple[str, Structured | None]:
        """The result as text for a person, and as it was written, from a call that was asked for it alone."""
        name, data = self._written(reply)
        return (
            (reply.text, None)
            if data is None
            else (_as_lines(data), Structured(name=name, json=json.dumps(data)))
        )

    def result(
        self,
        caller: Caller,
        problem: Problem,
        text: str,
        winner: Attempt,
    ) -> Routine[Any]:
        """The structured response, or None with the cause left on the caller.

        A result that the winning call did not give takes a call of its own. An invalid one is repaired once.
        """
        schemas = " or ".join(json.dumps(spec.json_schema) for spec in self.specs.values())
        ask = f"Restate your reply as JSON that fits this schema, and change nothing: {schemas}"
        messages = [
            *build_prompt(problem, (), (), problem.as_message()),
            AIMessage(text),
            HumanMessage(ask),
        ]

        def restate(*notes: AIMessage | HumanMessage) -> Routine[Structured | None]:
            call = Call("format", [*messages, *notes], MAX_FORMAT_TOKENS, winner["style"], bind=self.bind)
            if (reply := (yield from caller.ask(call))) is None:
                return None
            name, data = self._written(reply)
            return Structured(name=name, json=reply.text if data is None else json.dumps(data))

        written = winner.get("structured") or (yield from restate())
        for may_repair in (True, False):
            if written is None:
                break
            try:
                return self._parse(written)
            except ValueError as error:
                if not (may_repair and caller.calls_left > 0):
                    caller.stopped, caller.fault = caller.stopped or "error", error
                    break
                complaint = HumanMessage(f"That does not fit the schema: {error!s:.2000}\nSend it corrected.")
                written = yield from restate(AIMessage(written["json"].strip() or "{}"), complaint)
        return None

    def _is_native(self, model: Any) -> bool:
        if self.strategy:
            return isinstance(self.strategy, ProviderStrategy)
        return len(self.specs) == 1 and bool((getattr(model, "profile", None) or {}).get("structured_output"))

    def bind(self, model: Any, with_reply: bool = False) -> Any:
        """The model, asked for the result in its provider's own way or through a tool."""
        schemas = {
            name: {"title": name, **(_beside_reply(spec.json_schema) if with_reply else spec.json_schema)}
            for name, spec in self.specs.items()
        }
        if self._is_native(model):
            ((name, schema),) = schemas.items()
            strict = {"strict": True} if self.specs[name].strict else {}
            native = {"type": "json_schema", "json_schema": {"name": name, "schema": schema, **strict}}
            # It is `bind_tools` that turns this into each provider's own form.
            bind = partial(model.bind_tools, []) if _takes_tools(model) else model.bind
            return bind(response_format=native)
        functions = [
            {"name": name, "description": self.specs[name].description, "parameters": schema}
            for name, schema in schemas.items()
        ]
        # The call is offered and not forced, which models refuse when they think.
        tools = [{"type": "function", "function": function} for function in functions]
        return model.bind_tools(tools) if _takes_tools(model) else model

    def _written(self, reply: Reply) -> tuple[str | None, dict[str, Any] | None]:
        """The object in a reply, and the name of its schema if it came as a tool call."""
        for call in reply.message.tool_calls:
            if call["name"] in self.specs:
                return call["name"], call["args"]
        return None, read_json_object(reply.text) if reply.finished else None

    def _parse(self, written: Structured) -> Any:
        if (data := read_json_object(written["json"])) is None:
            raise ValueError("The model's structured response was not a JSON object.")
        failures = []
        for spec in [self.specs[written["name"]]] if written["name"] in self.specs else self.specs.values():
            try:
                if spec.schema_kind == "json_schema":  # LangChain does not validate against one
                    _validate(data, spec.json_schema)
                return OutputToolBinding.from_schema_spec(spec).parse(data)
            except ValueError as error:
                failures.append(error)
        raise failures[-1]


def _takes_tools(model: Any) -> bool:
    return isinstance(model, BaseChatModel) and type(model).bind_tools is not BaseChatModel.bind_tools


def _beside_reply(schema: dict[str, Any]) -> dict[str, Any]:
    """The reply comes first, so that the model reasons before it commits to a result."""
    at_root: dict[str, Any] = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    result = {key: value for key, value in schema.items() if key not in at_root}
    return {
        "type": "object",
        "properties": {"reply": {"type": "string"}, "result": result},
        "required": ["reply", "result"],
        "additionalProperties": False,
        **at_root,
    }


def _as_lines(data: Any) -> str:
    """A result as text for a person, for when the model wrote none."""
    fields = data.items() if isinstance(data, dict) and data else [("result", data)]
    return "\n".join(
        f"{key.replace('_', ' ').capitalize()}: "
        f"{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in fields
    )


def _validate(data: Any, schema: dict[str, Any]) -> None:
    import jsonschema
    import referencing.exceptions

    try:
        # With a registry of its own, the library never fetches a `$ref`.
        jsonschema.validate(data, schema, registry=referencing.Registry())
    except (jsonschema.ValidationError, jsonschema.SchemaError) as error:
        raise ValueError(f"{error.json_path}: {error.message}") from None
    except referencing.exceptions.Unresolvable as error:
        raise ValueError(f"The schema refers to {error.ref}, which is not a part of it.") from None
