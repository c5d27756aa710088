"""The two spaces that a search can explore: a domain's states, and free-text thoughts.

A space writes the prompts that ask for moves and scores, and turns a line of a reply into a move.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from langchain_core.messages import BaseMessage, HumanMessage

from langgraph_metathinker.answers import Answer, find_marked, read_answer, strip_thinking
from langgraph_metathinker.domains.base import Domain, Move
from langgraph_metathinker.graph.task import Task, answer_format, prompt
from langgraph_metathinker.graph.tree import Tree, path_to
from langgraph_metathinker.models.caller import Call
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.results import TreeNode
from langgraph_metathinker.styles.style import MAX_DEPTH, Search

DEFAULT_THOUGHT_DEPTH = 4
TOKENS_PER_MOVE = 20
TOKENS_PER_THOUGHT = 80
TOKENS_PER_SCORE = 8

_RATE = (
    "Rate how likely each numbered candidate is to lead to a right answer, "
    'from 0 (hopeless) to 10 (certain). Reply with one line for each, such as "1: 7", and nothing else.'
)
# Lines that are only layout: a heading, a code fence, a tag or a horizontal rule.
_LAYOUT = re.compile(r".*:|```\w*|</?\w+>|[\W_]*")
_BULLET = re.compile(r"^(?:[-*•]|\d{1,2}[.)])\s+")


@dataclass(frozen=True)
class DomainSpace:
    """The states of a domain, whose code says which moves are legal and which one wins."""

    task: Task
    search: Search
    domain: Domain

    min_score = 0  # code finds the dead ends, so a low score alone prunes nothing

    @property
    def max_depth(self) -> int:
        return self.search.depth or MAX_DEPTH

    def propose(self, tree: Tree, node: TreeNode) -> Call:
        count = 2 * self.search.width  # more than are kept, since some will be illegal or score badly
        ask = f"List up to {count} different moves from the given state, and nothing else."
        # Beside the state, a refuted answer is what a small model copies, in place of a move.
        instructions = [self.domain.rules, ask, self.task.style.instructions, self.task.feedback]
        messages = prompt(self.task, instructions, self.domain.examples, HumanMessage(self.key(node)))
        return _proposal(self.task, messages, TOKENS_PER_MOVE * max(count, 10))

    def play(self, node: TreeNode, line: str) -> Move | None:
        return self.domain.play(node["state"], line)

    def key(self, node: TreeNode) -> str:
        """Nodes with the same key are repeats."""
        return self.domain.describe(node["state"])

    def evaluate(self, tree: Tree, nodes: Sequence[TreeNode]) -> Call:
        request = HumanMessage(_numbered([self.key(node) for node in nodes]))
        return _evaluation(self.task, [self.domain.rules, _RATE], request, len(nodes))


@dataclass(frozen=True)
class ThoughtSpace:
    """Free-text steps toward an answer. Any line is a move, and only the model can judge it."""

    task: Task
    search: Search

    min_score = 2  # no code can find a dead end here, so a lower score counts as one

    @property
    def max_depth(self) -> int:
        return self.search.depth or DEFAULT_THOUGHT_DEPTH

    def propose(self, tree: Tree, node: TreeNode) -> Call:
        instructions = [
            f"Offer up to {self.search.width} alternatives for the next step toward a solution, one a line, "
            "and nothing else. Each carries its step out, in the question's language.",
            ""
            if self._is_open
            else 'End the line of a step that settles the problem with "Answer:" and the result.',
            self.task.style.instructions,
        ]
        request = self._request(_steps_so_far(tree, node), "What could the next step be?")
        messages = prompt(self.task, instructions, (), request)
        return _proposal(self.task, messages, TOKENS_PER_THOUGHT * max(self.search.width, 3))

    def play(self, node: TreeNode, line: str) -> Move | None:
        thought = _BULLET.sub("", line)
        if _LAYOUT.fullmatch(thought):
            return None
        answer = None if self._is_open or not find_marked(thought) else self.answer_in(thought)
        return Move(thought, None, answer.value if answer else None)

    def answer_in(self, thought: str) -> Answer | None:
        problem = self.task.problem
        return read_answer(thought, kind=problem.kind, choices=problem.choices, question=problem.question)

    def key(self, node: TreeNode) -> str:
        return " ".join(node["text"].casefold().split()).rstrip(".")

    def evaluate(self, tree: Tree, nodes: Sequence[TreeNode]) -> Call:
        candidates = _numbered([" -> ".join(path_to(tree, node)) for node in nodes])
        return _evaluation(self.task, [_RATE], self._request(f"Candidates:\n{candidates}"), len(nodes))

    def conclude(self, tree: Tree, node: TreeNode, max_output: int) -> Call:
        instructions = ["Complete the solution from the steps so far.", answer_format(self.task)]
        messages = prompt(self.task, instructions, (), self._request(_steps_so_far(tree, node)))
        return Call(
            "reason", messages, max_output, self.task.style.name, request=self.task.settings_for_calls()
        )

    @property
    def _is_open(self) -> bool:
        return self.task.problem.kind == "open"

    def _request(self, *notes: str) -> HumanMessage:
        goal = self.task.domain.goal if self.task.domain else ""
        return self.task.problem.as_message(goal, self.task.feedback, *notes)


Space: TypeAlias = DomainSpace | ThoughtSpace


def space_of(task: Task) -> Space:
    """The domain's states if a domain with moves recognised the question, and otherwise thoughts."""
    search = task.style.search or Search()
    return (
        DomainSpace(task, search, task.domain)
        if task.domain and task.domain.rules
        else ThoughtSpace(task, search)
    )


def _proposal(task: Task, messages: list[BaseMessage], tokens: int) -> Call:
    # A stop text is meant for the reply, and would cut the proposals short.
    return Call("propose", messages, tokens, task.style.name, request=task.settings_for_calls("stop"))


def _evaluation(task: Task, instructions: list[str], request: HumanMessage, count: int) -> Call:
    return Call(
        "evaluate", prompt(task, instructions, (), request), TOKENS_PER_SCORE * (count + 2), task.style.name
    )


def _steps_so_far(tree: Tree, node: TreeNode) -> str:
    return "\n".join(["Steps so far:", *path]) if (path := path_to(tree, node)) else ""


def _numbered(lines: Sequence[str]) -> str:
    return "\n".join(f"{number}: {line}" for number, line in enumerate(lines, 1))


MAX_LINES = 100
MAX_LINE_LENGTH = 2_000

_NUMBER = r"\d{1,3}(?:\.\d{1,9})?"
_LABELLED = re.compile(r"\W{0,5}(?:[^\W\d]{1,12} ?)?(\d{1,3})[*\"]{0,2} ?(?:[:)=]|\.(?!\d)|[-–] )(.*)")
_LEADING_SCORE = re.compile(rf"[ *]{{0,5}}({_NUMBER})(?: ?/ ?10)?\**(?:,?$| ?[(,.–-] ?[^\W\d])")
_TRAILING_SCORE = re.compile(
    rf"(?:[:=>(–-]|score|rating)[ *]{{0,5}}({_NUMBER})(?: ?/ ?10)?[*). ]{{0,5}}$", re.I
)


def read_lines(reply: Reply) -> list[str]:
    """The non-empty lines of a reply. If it was cut off, its last line is incomplete and is dropped."""
    lines = strip_thinking(reply.text).splitlines()[: None if reply.finished else -1]
    return [line.strip() for line in lines if 0 < len(line.strip()) <= MAX_LINE_LENGTH][:MAX_LINES]


def read_scores(reply: Reply, count: int) -> list[float | None]:
    """A score from 0 to 10 for each of `count` candidates, or None where the reply gives none."""
    lines = read_lines(reply)
    bare = re.split(r"[\s,]+", " ".join(lines).strip("[] "))
    if len(bare) == count and all(re.fullmatch(_NUMBER, each) for each in bare):
        lines = [f"{number}: {score}" for number, score in enumerate(bare, 1)]
    scores: dict[int, float] = {}
    for labelled in filter(None, map(_LABELLED.fullmatch, lines)):
        score = _LEADING_SCORE.match(labelled[2]) or _TRAILING_SCORE.search(labelled[2])
        if score and float(score[1]) <= 10:
            scores.setdefault(int(labelled[1]), float(score[1]))
    return [scores.get(number) for number in range(1, count + 1)]
