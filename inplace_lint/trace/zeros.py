"""Find the op at which a gradient turns to zeros, by looking at each node of one backward."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch

from inplace_lint.trace import graph, measures
from inplace_lint.trace.graph import Built, Node
from inplace_lint.trace.session import Session
from inplace_lint.trace.tensors import tensors_in


class Zeroed(NamedTuple):
    """The op passes on zeros, or else gradients that `cancel` each other. `kind` is the name of its node."""

    built: Built
    kind: str
    cancels: bool


class ZeroSearch:
    def __init__(self, session: Session, nodes: list[Node], cleanup: ExitStack) -> None:
        self._session = session
        self._extremes: list[torch.Tensor] = []
        self._seen: list[tuple[Node, list[range], list[range]]] = []  # where its figures lie among the extremes
        for node in nodes:
            cleanup.callback(node.register_hook(partial(self._after_node, node)).remove)

    def _after_node(self, node: Node, computed: Sequence[Any], given: Sequence[Any]) -> None:
        with self._session.shielded():
            self._seen.append((node, list(map(self._measure, tensors_in(given))), list(map(self._measure, computed))))

    def _measure(self, gradient: torch.Tensor | None) -> range:
        start = len(self._extremes)
        self._extremes += [] if gradient is None else measures.extremes_of(gradient) or []
        return range(start, len(self._extremes))

    def culprits(self) -> Iterator[tuple[torch.Tensor, Zeroed]]:
        """For each leaf, the op to blame if its gradient is zero. Nodes were seen in the order in which they ran."""
        figures = measures.fetched(self._extremes)
        blamed: dict[Node, Zeroed] = {}
        for node, given, computed in self._seen:
            has_got = any(figures[index] for place in given for index in place)
            for place, (receiver, _) in zip(computed, node.next_functions, strict=False):
                has_given = any(figures[index] for index in place)
                own = Zeroed(graph.built_of(node), graph.name_of(node), cancels=has_given)
                if has_given:
                    blamed[receiver] = own
                elif culprit := own if has_got else blamed.get(node):
                    blamed.setdefault(receiver, culprit)
        return ((node.variable, culprit) for node, culprit in blamed.items() if graph.is_leaf(node))
