"""Validate the arguments of `create_metathinker`."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import SystemMessage
from pydantic import ConfigDict, validate_call

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.domains.game24 import Game24
from langgraph_metathinker.models import load_model
from langgraph_metathinker.nodes.setup import Setup
from langgraph_metathinker.nodes.structured import Formatter
from langgraph_metathinker.selection.resolve import resolve_selector, resolve_styles
from langgraph_metathinker.styles import BUILT_IN
from langgraph_metathinker.vocabulary import Effort


@validate_call(config=ConfigDict(title="create_metathinker"))
def read_settings(
    *,
    model: Any,
    styles: Any,
    selector: Any,
    effort: Effort,
    budget: Budget | None,
    checkers: Sequence[Callable[..., Any]],
    domains: Sequence[Any] | None,
    system_prompt: str | SystemMessage | None,
    response_format: Any,
    name: str,
) -> Setup:
    offer = resolve_styles(styles)
    # A list of the user's is also a limit on what a request may name.
    nameable = BUILT_IN if styles is None else offer
    for domain in domains or ():
        if isinstance(domain, type) or not isinstance(domain, Domain):
            raise ValueError(f"{domain!r} is not a domain: pass an instance of a subclass of Domain.")
    return Setup(
        styles=offer,
        nameable=nameable,
        selector=resolve_selector(selector, offer, nameable),
        effort=effort,
        budget=budget or Budget(),
        checkers=tuple(checkers),
        domains=[Game24()] if domains is None else tuple(domains),
        system_prompt=system_prompt.text if isinstance(system_prompt, SystemMessage) else system_prompt,
        formatter=None if response_format is None else Formatter(response_format),
        name=name,
        model=load_model(model),  # last, as it may download one
    )
