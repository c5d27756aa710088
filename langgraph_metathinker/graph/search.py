"""The search engine, which runs every style that has a `search`.

It alternates between `propose`, which asks for the next moves, and `evaluate`, which scores them, and ends in
`conclude`. Each node makes one batch of calls, so a crash loses one batch at most.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, cast

from langchain_core.runnables import RunnableConfig
from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from typing_extensions import TypedDict

from langgraph_metathinker.answers import Answer
from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage, upgrade_usage
from langgraph_metathinker.graph import tree as trees
from langgraph_metathinker.graph.linear import MAX_REPLY_TOKENS, read_answer
from langgraph_metathinker.graph.respond import charged
from langgraph_metathinker.graph.spaces import (
    DomainSpace,
    Space,
    ThoughtSpace,
    read_lines,
    read_scores,
    space_of,
)
from langgraph_metathinker.graph.task import current_task, made
from langgraph_metathinker.graph.tree import Tree
from langgraph_metathinker.jobs import Node, OutOfTime, Routine, function_job, together
from langgraph_metathinker.models.caller import Call, Caller
from langgraph_metathinker.results import SOLVER, Attempt, SearchStepped, TreeNode, Turn, upgrade_turn
from langgraph_metathinker.vocabulary import Outcome, describe

NODES_PER_EVALUATION = 20
TOKENS_RESERVED_TO_CONCLUDE = 300
# A snapshot stores the whole tree, and only spares a resumed search from reading the steps before it.
STEPS_BETWEEN_SNAPSHOTS = 1000
# A slow model's search is handed to the domain's solver after this share of the turn's time.
SHARE_OF_TIME_BEFORE_SOLVER = 0.1
MIN_SECONDS_BEFORE_SOLVER = 30


class SearchState(TypedDict, total=False):
    """Each step saves only what it changed, so that a search stores in proportion to its length."""

    turn: Turn
    """The turn as the search found it, which may hold earlier attempts' trees. Only `conclude` writes it."""
    turn_changes: dict[str, Any]
    """The keys of the turn that the search has changed so far."""
    tree: Annotated[Tree, DeltaChannel(trees.with_changes, snapshot_frequency=STEPS_BETWEEN_SNAPSHOTS)]
    """A step writes the nodes that it added or changed."""
    usage: Usage
    """What this search has spent."""
    refusal: str
    """Why the model refused to propose, if it did."""
    no_solver: bool
    """The domain was asked to finish a slow search, and gave no help."""


def create_search() -> CompiledStateGraph[Any, Any, Any, Any]:
    """Build the subgraph. It takes a turn, and returns it with the search's attempt added."""
    graph = StateGraph(SearchState)
    graph.add_node("propose", Node(propose), destinations=("propose", "evaluate", "conclude"))
    graph.add_node("evaluate", Node(evaluate), destinations=("propose", "conclude"))
    graph.add_node("conclude", Node(conclude), destinations=("propose", "evaluate", END))
    graph.add_edge(START, "propose")
    return graph.compile(name="search")


def propose(state: SearchState, config: RunnableConfig) -> Routine[Command[str]]:
    """Ask for the moves from each node of the frontier, and add them to the tree."""
    task, turn = current_task(), _current_turn(state)
    space, caller = space_of(task), task.caller(turn, config)
    tree = _current_tree(state, space)
    nodes = _expandable(tree, space)
    replies = yield from caller.ask_all(
        [space.propose(tree, node) for node in nodes], _reserved_call(tree, space)
    )
    if not task.seen:  # the search has just begun, or was resumed
        task.seen.update(space.key(node) for node in tree if node["status"] != "illegal")
    for node, reply in zip(nodes, replies, strict=False):
        if reply and not trees.with_status(tree, "win"):
            _expand(tree, space, node, read_lines(reply), task.seen)
    if len(trees.with_status(tree, "new")) == 1:  # with one new node there is nothing to rank
        trees.keep_best(tree, space.search.width, space.min_score)
    refusal = next((reply.refusal for reply in replies if reply and reply.refusal), None)
    return _finish_step(state, "propose", tree, caller, refusal)


def evaluate(state: SearchState, config: RunnableConfig) -> Routine[Command[str]]:
    """Have the model score the new nodes, keep the best and prune the rest."""
    task, turn = current_task(), _current_turn(state)
    space, caller = space_of(task), task.caller(turn, config)
    tree = _current_tree(state, space)
    new = trees.with_status(tree, "new")
    if not new:  # the search is starting again
        return Command(goto="propose")
    groups = [new[start : start + NODES_PER_EVALUATION] for start in range(0, len(new), NODES_PER_EVALUATION)]
    replies = yield from caller.ask_all(
        [space.evaluate(tree, group) for group in groups], _reserved_call(tree, space)
    )
    for group, reply in zip(groups, replies, strict=False):
        for node, score in zip(group, read_scores(reply, len(group)) if reply else (), strict=False):
            node["score"] = score
    trees.keep_best(tree, space.search.width, space.min_score)
    return _finish_step(state, "evaluate", tree, caller)


def conclude(state: SearchState, config: RunnableConfig) -> Routine[Command[str]]:
    """Record the search as an attempt. If it found nothing, the domain's solver may add another."""
    task, turn = current_task(), _current_turn(state)
    space, caller = space_of(task), task.caller(turn, config)
    tree = _current_tree(state, space)
    lines: list[str] = []
    answer: Answer | str | None = None
    refusal = state.get("refusal")
    if wins := trees.with_status(tree, "win"):
        lines = trees.path_to(tree, wins[0])
        answer = space.answer_in(wins[0]["text"]) if isinstance(space, ThoughtSpace) else wins[0]["answer"]
    elif isinstance(space, ThoughtSpace) and turn["stopped"] != "error":
        best = trees.deepest(trees.with_status(tree, "open", "expanded"))[0]
        # If the best node is the expanded root, the model proposed nothing usable: don't ask it again.
        if best["parent"] is not None or best["status"] == "open":
            reply = yield from caller.ask(space.conclude(tree, best, MAX_REPLY_TOKENS))
            if reply:
                steps = [] if task.problem.kind == "open" else trees.path_to(tree, best)
                lines, answer = [*steps, reply.text], read_answer(task, turn["start"], reply)
                refusal = reply.refusal

    turn = task.charged(turn, caller)
    if (usage := add_usage(upgrade_usage(state["usage"]), caller.usage))["calls"] or turn[
        "stopped"
    ] == "error":
        failure: Outcome = (
            "error" if turn["stopped"] == "error" else "cut_off" if turn["stopped"] else "no_answer"
        )
        attempt = made(turn, "\n".join(lines), answer, failure, usage)
        if answer is None and refusal:
            attempt["refusal"] = refusal
        turn = {**turn, "attempts": [*turn["attempts"], {**attempt, "tree": tree}]}
    if answer is None and task.domain and turn["stopped"] not in ("error", "max_seconds"):
        attempts = turn["attempts"]
        turn = yield from finish_in_code(
            partial(task.domain.solve, turn["start"]), turn, task.caller(turn, config)
        )
        if turn["attempts"] == attempts and (step := _next_step(turn, tree, space)) != "conclude":
            return Command(update={"no_solver": True}, goto=step)  # the search was cut short for nothing
    return Command(update={"turn": turn})


def _current_turn(state: SearchState) -> Turn:
    return cast(Turn, {**upgrade_turn(state["turn"]), **state.get("turn_changes", {})})


def _current_tree(state: SearchState, space: Space) -> Tree:
    """A copy to edit. If the checkpointer has dropped the earlier steps, the search starts again."""
    if trees.has_root(state["tree"]):
        return trees.editable_copy(state["tree"])
    if isinstance(space, DomainSpace):
        start = state["turn"]["start"]
        return trees.new_tree(space.domain.describe(start), start)
    return trees.new_tree(space.task.problem.question[:200], None)


def _expandable(tree: Tree, space: Space) -> Tree:
    nodes = trees.frontier(tree, space.search)
    return [node for node in nodes if node["depth"] < space.max_depth and node["answer"] is None]


def _expand(tree: Tree, space: Space, parent: TreeNode, lines: list[str], seen: set[str]) -> None:
    parent["status"] = "expanded"
    for line in dict.fromkeys(lines):
        move = space.play(parent, line)
        node = trees.add_child(tree, parent, move.text if move else line)
        if move is None:
            node["status"] = "illegal"
            continue
        node["state"], node["answer"] = move.state, move.answer
        if isinstance(space, DomainSpace) and move.answer is not None:
            node["status"] = "win"
            return
        if (key := space.key(node)) in seen:
            node["status"] = "repeat"
        elif move.dead_end or (isinstance(space, DomainSpace) and node["depth"] >= space.max_depth):
            node["status"] = "dead_end"
        seen.add(key)


def _reserved_call(tree: Tree, space: Space) -> Call | None:
    """The call that turns thoughts into an answer. The budget keeps room for it while the search runs."""
    return (
        space.conclude(tree, tree[-1], TOKENS_RESERVED_TO_CONCLUDE)
        if isinstance(space, ThoughtSpace)
        else None
    )


def _finish_step(
    state: SearchState,
    step: Literal["propose", "evaluate"],
    tree: Tree,
    caller: Caller,
    refusal: str | None = None,
) -> Command[str]:
    """Look for a winner, report progress, save the step and choose the next one."""
    task = current_task()
    space = space_of(task)
    if not trees.with_status(tree, "new", "win"):
        # A thought that states an answer wins when it is the best node of the frontier.
        for leader in trees.frontier(tree, space.search)[:1]:
            if leader["answer"] is not None:
                leader["status"] = "win"
    turn = task.charged(_current_turn(state), caller, answer_in_hand=bool(trees.with_status(tree, "win")))
    task.context.report(
        SearchStepped(
            type="search_stepped",
            style=task.style.name,
            step=step,
            states=len(tree) - 1,
            depth=tree[-1]["depth"],
            usage=turn["usage"],
        )
    )
    at_start = upgrade_turn(state["turn"])
    update = SearchState(
        turn_changes={key: value for key, value in turn.items() if value != at_start.get(key)},
        tree=trees.changes(state["tree"], tree),
        usage=add_usage(upgrade_usage(state.get("usage", NO_USAGE)), caller.usage),
    )
    if refusal:
        update["refusal"] = refusal
    patience = max(MIN_SECONDS_BEFORE_SOLVER, SHARE_OF_TIME_BEFORE_SOLVER * caller.budget.max_seconds)
    too_slow = isinstance(space, DomainSpace) and update["usage"]["seconds"] > patience
    hand_over = too_slow and not state.get("no_solver")
    return Command(update=update, goto="conclude" if hand_over else _next_step(turn, tree, space))


def _next_step(turn: Turn, tree: Tree, space: Space) -> str:
    if turn["stopped"] or trees.with_status(tree, "win"):
        return "conclude"
    if trees.with_status(tree, "new"):
        return "evaluate"
    return "propose" if _expandable(tree, space) else "conclude"


def finish_in_code(solve: Callable[[float], str | None], turn: Turn, caller: Caller) -> Routine[Turn]:
    """Run the domain's solver in the time that is left, and record its result as an attempt."""
    seconds = caller.seconds_left
    (outcome,) = yield together([function_job(partial(solve, seconds))], seconds)
    turn = charged(turn, caller)
    if isinstance(outcome, NotImplementedError):
        return turn
    if isinstance(outcome, TimeoutError | OutOfTime):
        return {**turn, "stopped": "max_seconds"}
    if isinstance(outcome, Exception):
        return {**turn, "stopped": "error", "error": describe(outcome)}
    plan = turn["plan"]
    attempt = Attempt(
        arm=SOLVER,
        candidate=None,
        reasoning_effort=None,
        style=SOLVER,
        rationale=f"{plan['rationale']} The model's search found nothing, so code finished it.",
        answer=outcome,
        outcome="no_answer" if outcome is None else "unchecked",
        usage=caller.usage,
        text="",
    )
    return {**turn, "attempts": [*turn["attempts"], attempt], "unsolvable": outcome is None}
