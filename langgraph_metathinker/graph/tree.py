"""A search tree as a list of plain nodes, and the frontier rule that decides how it is walked."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

from langgraph_metathinker.results import TreeNode
from langgraph_metathinker.styles import Search

Tree: TypeAlias = list[TreeNode]

HYBRID_WIDE_LEVELS = 2


def new_tree(text: str, state: Any) -> Tree:
    """A tree that has only its root."""
    return [
        TreeNode(id=0, parent=None, depth=0, text=text, status="open", score=None, answer=None, state=state)
    ]


def editable_copy(tree: Tree) -> Tree:
    """A tree that a step may edit. LangGraph may still be saving the original in the background.

    Only new and open nodes ever change, so the others are shared.
    """
    return [node.copy() if node["status"] in ("new", "open") else node for node in tree]


def changes(before: Tree, after: Tree) -> list[TreeNode]:
    """The nodes that a step added or changed."""
    if not has_root(before):
        return after
    return [node for node, old in zip_longest(after, before) if node is not old and node != old]


def with_changes(tree: Tree, steps: Sequence[list[TreeNode]]) -> Tree:
    """Apply the `changes` of some steps.

    A step that includes the root holds a whole tree. The first one does, and so did every step in
    checkpoints of version 1.
    """
    nodes = {node["id"]: node for node in tree}
    for step in steps:
        if has_root(step):
            nodes.clear()
        nodes.update((node["id"], node) for node in step)
    return list(nodes.values())


def has_root(nodes: Sequence[TreeNode]) -> bool:
    return bool(nodes) and nodes[0]["parent"] is None


def add_child(tree: Tree, parent: TreeNode, text: str) -> TreeNode:
    """Append a new, unscored node and return it."""
    depth = parent["depth"] + 1
    tree.append(
        TreeNode(
            id=len(tree),
            parent=parent["id"],
            depth=depth,
            text=text,
            status="new",
            score=None,
            answer=None,
            state=None,
        )
    )
    return tree[-1]


def with_status(tree: Tree, *statuses: str) -> Tree:
    return [node for node in tree if node["status"] in statuses]


def path_to(tree: Tree, node: TreeNode) -> list[str]:
    """The moves from the root to a node."""
    moves = []
    while node["parent"] is not None:
        moves.append(node["text"])
        node = tree[node["parent"]]
    return moves[::-1]


def best_first(nodes: Sequence[TreeNode]) -> Tree:
    """Sort by score, with unscored nodes last. Ties keep the order in which they were proposed."""
    return sorted(nodes, key=lambda node: 1 if node["score"] is None else -node["score"])


def keep_best(tree: Tree, width: int, min_score: float) -> None:
    """Open the best of the new nodes, and prune the rest."""
    for rank, node in enumerate(best_first(with_status(tree, "new"))):
        hopeless = node["score"] is not None and node["score"] < min_score
        node["status"] = "open" if rank < width and not hopeless else "pruned"


def deepest(nodes: Sequence[TreeNode]) -> Tree:
    """The nodes at the greatest depth, best first."""
    depth = max((node["depth"] for node in nodes), default=0)
    return best_first([node for node in nodes if node["depth"] == depth])


def frontier(tree: Tree, search: Search) -> Tree:
    """The nodes to expand next: the deepest open level, or only its best node.

    When a branch runs out of open nodes, the deepest open level is a shallower one, so the search backtracks.
    """
    level = deepest(with_status(tree, "open"))
    still_wide = search.frontier == "hybrid" and level and level[0]["depth"] < HYBRID_WIDE_LEVELS
    return level if search.frontier == "breadth" or still_wide else level[:1]
