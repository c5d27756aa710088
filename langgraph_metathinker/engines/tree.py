"""A search tree as a list of plain nodes, and the frontier rule that decides how it is walked."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from langgraph_metathinker.results import TreeNode
from langgraph_metathinker.styles import Search

Tree: TypeAlias = list[TreeNode]

HYBRID_WIDE_LEVELS = 2


def plant(text: str, state: Any) -> Tree:
    return [
        TreeNode(id=0, parent=None, depth=0, text=text, status="open", score=None, answer=None, state=state)
    ]


def copied(tree: Tree) -> Tree:
    """Copies the nodes that a step may change, as the last tree may still be on its way to a checkpoint."""
    return [node.copy() if node["status"] in ("new", "open") else node for node in tree]


def add_child(tree: Tree, parent: TreeNode, text: str) -> TreeNode:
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


def having(tree: Tree, *statuses: str) -> Tree:
    return [node for node in tree if node["status"] in statuses]


def path_to(tree: Tree, node: TreeNode) -> list[str]:
    """The moves from the root to a node."""
    moves = []
    while node["parent"] is not None:
        moves.append(node["text"])
        node = tree[node["parent"]]
    return moves[::-1]


def best_first(nodes: Sequence[TreeNode]) -> Tree:
    """Nodes that the model did not score come last. Ties keep the order in which it proposed them."""
    return sorted(nodes, key=lambda node: 1 if node["score"] is None else -node["score"])


def keep_best(tree: Tree, width: int, min_score: float) -> None:
    """Open the best of the new nodes, and prune the rest."""
    for rank, node in enumerate(best_first(having(tree, "new"))):
        hopeless = node["score"] is not None and node["score"] < min_score
        node["status"] = "open" if rank < width and not hopeless else "pruned"


def deepest(nodes: Sequence[TreeNode]) -> Tree:
    depth = max((node["depth"] for node in nodes), default=0)
    return best_first([node for node in nodes if node["depth"] == depth])


def frontier(tree: Tree, search: Search) -> Tree:
    """The nodes to expand next. When a branch dies, the deepest open level is higher up: it backtracks."""
    level = deepest(having(tree, "open"))
    still_wide = search.frontier == "hybrid" and level and level[0]["depth"] < HYBRID_WIDE_LEVELS
    return level if search.frontier == "breadth" or still_wide else level[:1]
