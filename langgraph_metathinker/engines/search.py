"""The search engine: propose and evaluate in turn, then conclude. A batch of calls is one saved step."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from typing_extensions import TypedDict

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage
from langgraph_metathinker.engines import tree as trees
from langgraph_metathinker.engines.linear import MAX_REPLY_TOKENS, read_answer
from langgraph_metathinker.engines.spaces import States, Thoughts, read_lines, read_scores, space_of
from langgraph_metathinker.engines.task import current_task, new_attempt
from langgraph_metathinker.engines.tree import Tree
from langgraph_metathinker.jobs import Node, OutOfTime, Routine, function_job, together
from langgraph_metathinker.llm import Call, Caller
from langgraph_metathinker.results import SOLVER, Attempt, SearchStepped, TreeNode
from langgraph_metathinker.state import Turn, charged, describe
from langgraph_metathinker.vocabulary import Outcome

STATES_PER_EVALUATION = 20
TOKENS_KEPT_TO_CONCLUDE = 300


class SearchState(TypedDict, total=False):
    turn: Turn
    tree: Tree
    usage: Usage


def create_search() -> CompiledStateGraph[Any, Any, Any, Any]:
    graph = StateGraph(SearchState)
    graph.add_node("propose", Node(propose), destinations=("propose", "evaluate", "conclude"))
    graph.add_node("evaluate", Node(evaluate), destinations=("propose", "conclude"))
    graph.add_node("conclude", Node(conclude))
    graph.add_edge(START, "propose")
    return graph.compile(name="search")


def propose(state: SearchState, config: RunnableConfig) -> Routine[Command[str]]:
    task, turn = current_task(), state["turn"]
    space, caller = space_of(task), task.caller(turn, config)
    tree = trees.copied(state["tree"]) if "tree" in state else _plant(space, turn)
    nodes = _expandable(tree, space)
    replies = yield from caller.ask_all(
        [space.propose(tree, node) for node in nodes], _kept_call(tree, space)
    )
    if not task.seen:  # the search has just begun, or was resumed
        task.seen.update(space.key(node) for node in tree if node["status"] != "illegal")
    for node, reply in zip(nodes, replies, strict=False):
        if reply and not trees.having(tree, "win"):
            _expand(tree, space, node, read_lines(reply), task.seen)
    if len(trees.having(tree, "new")) == 1:  # a lone candidate needs no score
        trees.keep_best(tree, space.search.width, space.min_score)
    return _stepped(state, "propose", tree, caller)


def evaluate(state: SearchState, config: RunnableConfig) -> Routine[Command[str]]:
    task = current_task()
    space, caller, tree = space_of(task), task.caller(state["turn"], config), trees.copied(state["tree"])
    new = trees.having(tree, "new")
    groups = [
        new[start : start + STATES_PER_EVALUATION] for start in range(0, len(new), STATES_PER_EVALUATION)
    ]
    replies = yield from caller.ask_all(
        [space.evaluate(tree, group) for group in groups], _kept_call(tree, space)
    )
    for group, reply in zip(groups, replies, strict=False):
        for node, score in zip(group, read_scores(reply, len(group)) if reply else (), strict=False):
            node["score"] = score
    trees.keep_best(tree, space.search.width, space.min_score)
    return _stepped(state, "evaluate", tree, caller)


def conclude(state: SearchState, config: RunnableConfig) -> Routine[SearchState]:
    task, turn, tree = current_task(), state["turn"], state["tree"]
    space, caller = space_of(task), task.caller(turn, config)
    lines: list[str] = []
    answer = None
    if wins := trees.having(tree, "win"):
        lines, answer = trees.path_to(tree, wins[0]), wins[0]["answer"]
    elif isinstance(space, Thoughts) and turn["stopped"] != "error":
        best = trees.deepest(trees.having(tree, "open", "expanded"))[0]
        # With nothing but an expanded root, the model had nothing to say, and is not asked again.
        if best["parent"] is not None or best["status"] == "open":
            reply = yield from caller.ask(space.conclude(tree, best, MAX_REPLY_TOKENS))
            if reply:
                steps = [] if task.problem.kind == "open" else trees.path_to(tree, best)
                lines, answer = [*steps, reply.text], read_answer(task, turn["start"], reply)

    turn = charged(turn, caller)
    if (usage := add_usage(state["usage"], caller.usage))["calls"]:
        failure: Outcome = (
            "error" if turn["stopped"] == "error" else "cut_off" if turn["stopped"] else "no_answer"
        )
        attempt = new_attempt(turn, "\n".join(lines), answer, failure, usage)
        turn = {**turn, "attempts": [*turn["attempts"], {**attempt, "tree": tree}]}
    if answer is None and task.domain and turn["stopped"] not in ("error", "max_seconds"):
        turn = yield from finish_in_code(
            partial(task.domain.solve, turn["start"]), turn, task.caller(turn, config)
        )
    return {"turn": turn}


def _plant(space: States | Thoughts, turn: Turn) -> Tree:
    if isinstance(space, States):
        return trees.plant(space.domain.describe(turn["start"]), turn["start"])
    return trees.plant(space.task.problem.question[:200], None)


def _expandable(tree: Tree, space: States | Thoughts) -> Tree:
    nodes = trees.frontier(tree, space.search)
    return [node for node in nodes if node["depth"] < space.max_depth and node["answer"] is None]


def _expand(tree: Tree, space: States | Thoughts, parent: TreeNode, lines: list[str], seen: set[str]) -> None:
    parent["status"] = "expanded"
    for line in dict.fromkeys(lines):
        move = space.play(parent, line)
        node = trees.add_child(tree, parent, move.text if move else line)
        if move is None:
            node["status"] = "illegal"
            continue
        node["state"], node["answer"] = move.state, move.answer
        if isinstance(space, States) and move.answer is not None:
            node["status"] = "win"
            return
        if (key := space.key(node)) in seen:
            node["status"] = "repeat"
        elif move.dead_end or (isinstance(space, States) and node["depth"] >= space.max_depth):
            node["status"] = "dead_end"
        seen.add(key)


def _kept_call(tree: Tree, space: States | Thoughts) -> Call | None:
    """Thoughts are worth nothing without a call to conclude from them, so the budget keeps room for one."""
    return space.conclude(tree, tree[-1], TOKENS_KEPT_TO_CONCLUDE) if isinstance(space, Thoughts) else None


def _stepped(
    state: SearchState, step: Literal["propose", "evaluate"], tree: Tree, caller: Caller
) -> Command[str]:
    task = current_task()
    space = space_of(task)
    if not trees.having(tree, "new", "win"):
        # A thought that gives an answer wins once it leads the frontier.
        for leader in trees.frontier(tree, space.search)[:1]:
            if leader["answer"] is not None:
                leader["status"] = "win"
    turn = charged(state["turn"], caller, answer_in_hand=bool(trees.having(tree, "win")))
    task.report(
        SearchStepped(
            type="search_stepped",
            style=task.style.name,
            step=step,
            states=len(tree) - 1,
            depth=tree[-1]["depth"],
            usage=turn["usage"],
        )
    )
    update = SearchState(turn=turn, tree=tree, usage=add_usage(state.get("usage", NO_USAGE), caller.usage))
    return Command(update=update, goto="conclude" if turn["stopped"] else _next_step(tree, space))


def _next_step(tree: Tree, space: States | Thoughts) -> str:
    if trees.having(tree, "win"):
        return "conclude"
    if trees.having(tree, "new"):
        return "evaluate"
    return "propose" if _expandable(tree, space) else "conclude"


def finish_in_code(solve: Callable[[float], str | None], turn: Turn, caller: Caller) -> Routine[Turn]:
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
        style=SOLVER,
        rationale=f"{plan['rationale']} The model's search found nothing, so code finished it.",
        answer=outcome,
        outcome="no_answer" if outcome is None else "unchecked",
        usage=caller.usage,
        text="",
    )
    return {**turn, "attempts": [*turn["attempts"], attempt], "unsolvable": outcome is None}
