"""The arguments that every entry point takes, checked, joined with the config file, and loaded."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any

from langchain_core.messages import SystemMessage
from pydantic import ConfigDict, Field, validate_call

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.config import Config, Feature, read_config
from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.domains.checkers import Checker, import_function
from langgraph_metathinker.domains.game24 import Game24
from langgraph_metathinker.features import Recogniser
from langgraph_metathinker.graph.structured import ResponseFormat
from langgraph_metathinker.models.ladder import Ladder, load_ladder
from langgraph_metathinker.models.providers import without_retries
from langgraph_metathinker.request import Options
from langgraph_metathinker.selection.apps import AppPolicy
from langgraph_metathinker.selection.choosing import Fitted, create_policy, resolve_selector
from langgraph_metathinker.selection.outages import Outages
from langgraph_metathinker.selection.selectors import resolve_styles
from langgraph_metathinker.selection.view import Previous, Selector
from langgraph_metathinker.styles import BUILT_IN, DEFAULT_STYLES, NONE, Style, load_styles
from langgraph_metathinker.vocabulary import Effort, unknown

if TYPE_CHECKING:
    from langgraph_metathinker.monitoring.monitor import Monitor

AUTO = "auto"
Share = Annotated[float, Field(ge=0, le=1)]

logger = logging.getLogger("langgraph_metathinker")


@dataclass(frozen=True)
class Settings:
    """What stays the same from one request to the next. `load_settings` has the arguments' meanings."""

    ladder: Ladder
    baseline: str
    styles: Mapping[str, Style]
    """What a selector may choose."""
    nameable: Mapping[str, Style]
    """What `options` may name."""
    selector: Any
    wants_styles: bool
    """The user asked for styles, so an app's request gets them too."""
    effort: Effort
    budget: Budget | None
    checkers: Sequence[Checker]
    domains: Sequence[Domain]
    has_own_domains: bool
    system_prompt: SystemMessage | None
    formatter: ResponseFormat | None
    name: str
    config: Config | None
    features: Mapping[str, Feature]
    """The config's features, if their policies are to run."""
    rollout: float | None
    monitor: "Monitor | None" = None
    outages: Outages = field(default_factory=Outages)
    conversations: OrderedDict[str, Previous] = field(default_factory=OrderedDict)
    """Where recent conversations are, for clients whose messages do not say who wrote them."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Settings":
        return self

    @cached_property
    def policy(self) -> AppPolicy:
        """The policy that the arguments give."""
        return self._policy(self.ladder, self.selector)

    @cached_property
    def control(self) -> AppPolicy:
        """What the app did before."""
        return self._policy(self.ladder, AUTO, start=self.baseline)

    @cached_property
    def tuned(self) -> Mapping[str, AppPolicy]:
        """Each feature's measured policy."""
        return {name: self._tuned(feature) for name, feature in self.features.items()}

    @cached_property
    def alone(self) -> Mapping[str, AppPolicy]:
        """For each candidate, the policy of a request that names it."""
        if len(self.ladder.rungs) == 1:
            return {self.baseline: self.policy}
        selector = AUTO if isinstance(self.selector, Fitted) else self.selector
        return {name: self._policy(self.ladder.only(name), selector) for name in self.ladder.by_name}

    @cached_property
    def impatient(self) -> Mapping[str, Candidate]:
        """The candidates with their SDKs' retries off, for calls that another candidate can take over."""
        rungs = self.ladder.rungs if len(self.ladder.rungs) > 1 else ()
        return {rung.name: replace(rung, model=without_retries(rung.model)) for rung in rungs}

    @cached_property
    def recogniser(self) -> Recogniser:
        features = self.config.features if self.config else {}
        return Recogniser({name: feature.signature for name, feature in features.items()})

    def read_options(self, given: Any) -> dict[str, Any]:
        """The options that are set, as plain JSON. Raises ValueError for any that cannot be honoured."""
        if given is None or given == {}:
            return {}
        options = Options.model_validate(given)
        if options.style is not None and options.style not in self.nameable:
            raise unknown("style", options.style, self.nameable)
        if options.candidate is not None and options.candidate not in self.ladder.by_name:
            raise unknown("candidate", options.candidate, self.ladder.by_name)
        if options.budget and options.budget.max_cost:
            self.ladder.require_prices()
        return options.model_dump(exclude_unset=True, exclude_none=True)

    def _policy(self, ladder: Ladder, selector: Any, **fixed: Any) -> AppPolicy:
        styled = create_policy(selector, self.styles, self.nameable, ladder, list(self.ladder.by_name))
        baseline = self.baseline if self.baseline in ladder.by_name else ladder.rungs[-1].name
        return AppPolicy(styled, baseline, **fixed)

    def _tuned(self, feature: Feature) -> AppPolicy:
        if missing := [name for name in feature.candidates if name not in self.ladder.by_name]:
            logger.warning(
                "The config's %s is not among the candidates, so the baseline answers.", missing[0]
            )
            return self.control
        others = [name for name in feature.candidates if name != self.baseline]
        ladder = self.ladder.only(*others, self.baseline)
        if feature.router:
            return self._policy(ladder, feature.router)
        if feature.style not in (None, AUTO, *self.nameable):
            raise unknown("style in the config", feature.style, [AUTO, *self.nameable])
        return self._policy(
            ladder if others else self.ladder,
            AUTO,
            start=next(iter(feature.candidates), self.baseline),
            style=self.nameable.get(feature.style or NONE.name),
            ask_confidence=feature.confidence,
        )


@validate_call(config=ConfigDict(title="the arguments", arbitrary_types_allowed=True))
def load_settings(
    candidates: Any = None,
    *,
    config_file: str | PathLike[str] | None = None,
    log: Any = None,
    audit: Share | None = None,
    rollout: Share | None = None,
    baseline: str | None = None,
    styles: Any = None,
    selector: Any = None,
    effort: Effort = "medium",
    budget: Budget | None = None,
    checkers: Sequence[Callable[..., Any]] = (),
    domains: Sequence[Any] | None = None,
    system_prompt: str | SystemMessage | None = None,
    response_format: Any = None,
    name: str = "metathinker",
) -> Settings:
    """The settings for the arguments of `create_metathinker`. One given in code wins over the file's.

    This blocks: it may import a provider's package, or download a local model.
    """
    config = None if config_file is None else read_config(config_file)
    if candidates is None and config is None:
        raise ValueError("There is no model: give the candidates, or a config_file from `metathinker tune`.")
    if audit and log is None:
        raise ValueError("Audits need a log: pass log=... too.")
    for domain in domains or ():
        if isinstance(domain, type) or not isinstance(domain, Domain):
            raise ValueError(f"{domain!r} is not a domain: pass an instance of a subclass of Domain.")
    own_styles = load_styles(config.styles) if config and config.styles and styles is None else []
    defaults = [each for each in DEFAULT_STYLES if each not in {style.name for style in own_styles}]
    offer = resolve_styles([*defaults, *own_styles] if styles is None else styles)
    formatter = None if response_format is None else ResponseFormat(response_format)
    chooser = resolve_selector(AUTO if selector is None else selector)
    # Loading comes after the quick checks, as it may download a model.
    ladder = load_ladder(config.candidates if candidates is None and config else candidates)
    if budget and budget.max_cost:
        ladder.require_prices()
    if baseline is not None and baseline not in ladder.by_name:
        raise unknown("baseline", baseline, ladder.by_name)
    known = (baseline, config and config.baseline, ladder.rungs[-1].name)
    settings = Settings(
        ladder=ladder,
        baseline=next(each for each in known if each and each in ladder.by_name),
        styles=offer,
        # When the user lists styles, a request may name only those.
        nameable={**(BUILT_IN if styles is None else {}), **offer, NONE.name: NONE},
        selector=chooser,
        wants_styles=styles is not None or (selector is not None and isinstance(chooser, Selector)),
        effort=effort,
        budget=budget,
        checkers=tuple(
            checkers or (import_function(each, "checkers") for each in (config.checkers if config else ()))
        ),
        domains=[Game24()] if domains is None else tuple(domains),
        has_own_domains=domains is not None,
        system_prompt=SystemMessage(system_prompt) if isinstance(system_prompt, str) else system_prompt,
        formatter=formatter,
        name=name,
        config=config,
        features=config.features if config and selector is None else {},
        rollout=rollout,
    )
    # What can fail or block does so now, and not in a request.
    for part in ("policy", "control", "tuned", "impatient", "recogniser"):
        getattr(settings, part)
    if log is not None:
        object.__setattr__(settings, "monitor", _monitor(settings, log, audit))
    return settings


def _monitor(settings: Settings, log: Any, audit: float | None) -> "Monitor":
    from langgraph_metathinker.graph.loop import answer_as
    from langgraph_metathinker.monitoring.monitor import Monitor  # SQLAlchemy is slow to import

    return Monitor(
        log,
        config=settings.config and settings.config.model_copy(update={"features": settings.features}),
        ladder=settings.ladder,
        baseline=settings.baseline,
        audit=audit,
        rollout=settings.rollout,
        answer=partial(answer_as, settings),
    )
