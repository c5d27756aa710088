"""What the steps of the loop share about one request, and what the settings come to for its turn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig

from langgraph_metathinker.budget import NO_LIMITS, Budget, Usage, left_of
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.features import conversation_key, label
from langgraph_metathinker.models.caller import Caller
from langgraph_metathinker.models.history import CANDIDATE_KEY
from langgraph_metathinker.models.relay import OnChunk
from langgraph_metathinker.models.sending import Send
from langgraph_metathinker.problem import Problem, problem_in, read_problem
from langgraph_metathinker.request import Group, Request
from langgraph_metathinker.results import Progress, Turn
from langgraph_metathinker.selection.apps import AppPolicy
from langgraph_metathinker.selection.policy import Policy
from langgraph_metathinker.selection.view import Previous, TurnView
from langgraph_metathinker.settings import Settings
from langgraph_metathinker.styles import DIRECT, NONE, Style
from langgraph_metathinker.vocabulary import unknown

MAX_CONVERSATIONS = 10_000


@dataclass(frozen=True)
class Context:
    """A request and how it came in. The graph makes one in each node, as it is never checkpointed."""

    settings: Settings
    request: Request
    """It opens with the settings' system prompt, if there is one."""
    config: RunnableConfig
    style_bare: bool = False
    """A bare question gets `auto`'s style."""
    on_chunk: OnChunk | None = None
    """Gets the tokens of a call that is sure to be the reply."""
    send: Send | None = None
    """Makes the calls for an agent."""
    report: Callable[[Progress], None] = lambda event: None
    stream_as: Mapping[str, Any] | None = None
    """In the graph, the run metadata under which tokens reach `messages` mode."""
    max_attempts: int | None = None
    audited: Group | None = None
    """The side that an audit asks for. Such a turn is not logged, and moves no conversation."""
    spent: Usage | None = None
    """What an agent's earlier calls have used of the budget, since the user's last message."""

    @property
    def keeps_request(self) -> bool:
        """The app reads the reply with code of its own, so a style can add only its instructions."""
        return bool(self.send or self.request.tools or self.request.has_schema)

    @cached_property
    def feature(self) -> str:
        request = self.request
        return request.feature or self.settings.recogniser.recognise(request) or label(request)

    @cached_property
    def conversation(self) -> str:
        config = self.settings.config
        known = config.features.get(self.feature) if config else None
        return conversation_key(self.request, known.signature if known else None)

    def group(self) -> Group:
        """The request's side of the rollout. A conversation keeps its side as the rollout grows."""
        settings = self.settings
        known = settings.features.get(self.feature)
        if settings.features and not known:
            return "control"
        if self.audited:
            return self.audited
        if settings.monitor and settings.monitor.is_reverted(self.feature):
            return "control"
        share = settings.rollout if settings.rollout is not None else known.rollout if known else 1
        if 0 < share < 1:
            digest = sha256(self.conversation.encode(errors="replace")).digest()
            return "tuned" if int.from_bytes(digest[:8]) < share * 2**64 else "control"
        return "tuned" if share else "control"

    def wants_style(self, turn: Turn) -> bool:
        """Whether the turn starts in a style, and not as the request was written."""
        options, route, settings = turn["options"], self.route(turn), self.settings
        if "style" in options:
            return bool(options["style"] != NONE.name)
        if options.keys() & {"kind", "choices"}:
            return True
        if route is settings.control:  # unknown traffic is not a control group, and keeps its default
            if not settings.features or turn["feature"] in settings.features:
                return False
        elif route.start:
            return route.style != NONE
        is_wanted = settings.wants_styles or (self.style_bare and self.request.is_bare)
        return is_wanted and list(settings.styles) != [NONE.name]

    def route(self, turn: Turn) -> AppPolicy:
        settings = self.settings
        if name := turn["options"].get("candidate"):
            return settings.alone[name]
        return (
            settings.control
            if turn["group"] == "control"
            else settings.tuned.get(turn["feature"], settings.policy)
        )

    def policy(self, turn: Turn) -> Policy:
        route = self.route(turn)
        if route.styled.routes_tool_loops:
            return route.styled
        if route.styled.is_fitted:  # a router of styles chooses once, and the tool loop stays where it is
            is_app = self.keeps_request and self.request.last_reply_in_loop is not None
        else:
            is_app = bool(route.start) or turn["is_plain"] or self.keeps_request
        return route if is_app else route.styled

    def budget(self, turn: Turn) -> Budget:
        """The default limits are for styled turns. Those that the user named hold for all."""
        given, is_app = self.settings.budget, self.keeps_request or turn["is_plain"]
        named = given.model_dump(exclude_unset=True) if given else {}
        named |= turn["options"].get("budget", {})
        named = left_of(named, self.spent) if self.spent else named
        default = NO_LIMITS if is_app and not self.style(turn).search else _DEFAULT_BUDGET
        return default.model_copy(update=named) if named else default

    def domain(self, turn: Turn) -> Domain | None:
        return None if turn["domain"] is None else self.settings.domains[turn["domain"]]

    def rung(self, turn: Turn) -> Candidate:
        name, ladder = turn["plan"]["candidate"], self.settings.ladder
        if name is None or len(ladder.rungs) == 1:
            return ladder.rungs[0]
        if name not in ladder.by_name:
            raise unknown("candidate in this thread's checkpoint", name, ladder.by_name)
        return ladder.by_name[name]

    def style(self, turn: Turn) -> Style:
        plan = turn["plan"]
        if "definition" in plan:
            return Style(**plan["definition"])
        return self.settings.nameable.get(plan["style"], DIRECT)

    def caller(self, turn: Turn, *, to_format: bool = False) -> Caller:
        """Spends the turn's budget. The last call is kept for the structured response, if there is one."""
        budget, rung, ladder = self.budget(turn), self.rung(turn), self.route(turn).ladder
        if not to_format and budget.max_calls > 1 and self.settings.formatter:
            budget = budget.model_copy(update={"max_calls": budget.max_calls - 1})
        utility = (ladder or self.settings.ladder).utility
        if any("error" in each and each["candidate"] == utility.name for each in turn["attempts"]):
            utility = self.settings.ladder.only(rung.name).utility
        return Caller(rung, budget, turn["usage"], self.config, utility)

    def problem(self, turn: Turn) -> Problem:
        """The turn's question, with the kind that was settled for it."""
        given = turn["options"].get("choices", ())
        if turn["is_plain"] or self.keeps_request:
            problem = self._as_sent
        else:
            problem = read_problem(self.request.messages, given)
        if turn["kind"] == "open" and problem.choices and not (given or turn["is_plain"]) and problem.message:
            # In an open request, lettered lines are a list and not a set of choices.
            problem = replace(problem, question=problem.message.text, choices=())
        return replace(problem, kind=turn["kind"] or "open")

    def view(self, turn: Turn, caller: Caller | None = None) -> TurnView:
        settings, options, domain = self.settings, turn["options"], self.domain(turn)
        is_once = options.get("style", NONE.name) != NONE.name
        return TurnView(
            self.problem(turn),
            self._linear_styles if self.keeps_request else settings.styles,
            turn,
            self.request,
            effort="low" if is_once else options.get("effort", settings.effort),
            domain=domain,
            has_checks=bool(settings.checkers) or domain is not None,
            previous=self._previous(turn) if caller and not turn["attempts"] else None,
            max_attempts=self.max_attempts,
            caller=caller,
        )

    def remember(self, turn: Turn, candidate: str | None) -> None:
        """Note where the conversation is now."""
        if candidate is None or self.audited or len(self.route(turn).rungs) < 2:
            return
        known, previous = self.settings.conversations, self._previous(turn)
        is_same = previous and previous.candidate == candidate
        known.pop(self._memory_key, None)
        known[self._memory_key] = (is_same and previous) or Previous(candidate, len(self.request.messages))
        if len(known) > MAX_CONVERSATIONS:
            known.popitem(last=False)

    def _previous(self, turn: Turn) -> Previous | None:
        messages, rungs, found = self.request.messages, self.route(turn).rungs, None
        # An audit asks what a side would do, and the conversation so far is the other side's.
        if self.audited or (len(rungs) < 2 and not self.keeps_request):
            return None
        replies = [index for index, message in enumerate(messages) if isinstance(message, AIMessage)]
        for index in reversed(replies):
            author = messages[index].response_metadata.get(CANDIDATE_KEY)
            if not author or (found and author != found.candidate):
                break
            found = Previous(author, index)
        found = found or (self.settings.conversations.get(self._memory_key) if replies else None)
        return found if found and found.candidate in rungs and found.since in replies else None

    @cached_property
    def _memory_key(self) -> str:
        return sha256(f"{self.feature}\0{self.conversation}".encode(errors="replace")).hexdigest()

    @cached_property
    def _as_sent(self) -> Problem:
        return problem_in(self.request.messages, self.request.loop_start)

    @cached_property
    def _linear_styles(self) -> Mapping[str, Style]:
        linear = {name: style for name, style in self.settings.styles.items() if not style.search}
        return linear or {DIRECT.name: DIRECT}


_DEFAULT_BUDGET = Budget()
