"""Keep memory flat in a program that keeps every step's graph alive, as `total = total + loss` does.

A node that Python has once looked at holds Python objects until it dies. So in such a program the tracer leaves the
nodes alone. It keeps the notes of the last few steps by sequence number, and puts them on the nodes when it needs them.
"""

from __future__ import annotations

import threading
import weakref
from bisect import bisect_right
from collections import deque

from inplace_lint.trace import graph
from inplace_lint.trace.graph import Backward, Built, Node
from inplace_lint.trace.stacks import Stack

_GRAPHS_THAT_SHOW_A_LEAK = 32
_KEPT_BACKWARDS = 8
_KEPT_OPS = 200_000


class Timeline:
    def __init__(self, *, is_allowed: bool) -> None:
        self._is_allowed = is_allowed
        self._thread: int | None = None  # the one whose notes are kept here; each thread numbers its own nodes
        self._with_live_graph: weakref.WeakSet[Backward] = weakref.WeakSet()  # only the notes on nodes hold these
        self._ops: deque[tuple[range, Built]] = deque(maxlen=_KEPT_OPS)
        self._backwards: deque[Backward] = deque(maxlen=_KEPT_BACKWARDS)
        self._unchecked_sites: set[tuple[int, ...]] = set()
        self._backwards_to_inspect = 0

    def wants_graph_inspected(self) -> bool:
        """For a write that torch does not check. Each line that makes one is judged in the first steps that run it."""
        return not self.takes_notes() or self._backwards_to_inspect > 0

    def add_unchecked_write(self, stack: Stack) -> None:
        if stack.offsets not in self._unchecked_sites:
            self._unchecked_sites.add(stack.offsets)
            self._backwards_to_inspect = _KEPT_BACKWARDS

    def takes_notes(self) -> bool:
        return self._thread is not None and self._thread == threading.get_ident()

    def add_op(self, built: Built, sequence_nrs: range) -> None:
        self._ops.append((sequence_nrs, built))

    def add_backward(self, backward: Backward) -> None:
        self._backwards_to_inspect -= 1
        if self._thread is None:
            self._with_live_graph.add(backward)
        if self._ops:
            self._backwards.append(backward)
        else:
            self._backwards.clear()
        if len(self._backwards) == _KEPT_BACKWARDS:
            while self._ops and self._ops[0][1].clock < self._backwards[0].clock:
                self._ops.popleft()
        is_leaking = self._is_allowed and len(self._with_live_graph) >= _GRAPHS_THAT_SHOW_A_LEAK
        self._thread = (self._thread or backward.thread) if is_leaking else None

    def put_notes_on(self, node: Node) -> bool:
        """False if there are none. A node is taken to have been reached by the first backward after it."""
        place = bisect_right(self._ops, node._sequence_nr(), key=lambda op: op[0].start) - 1
        if place < 0 or node._sequence_nr() not in self._ops[place][0]:
            return False
        built = self._ops[place][1]
        graph.note_node(node, built)
        if earlier := next((each for each in self._backwards if each.clock > built.clock), None):
            graph.note_backward([node], earlier, frees=True, ran_all=False)
        return True
