"""A finding's fix and its suppression comment, as code actions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lsprotocol import types

from inplace_lint.findings import Edit, Finding, Location
from inplace_lint.server.buffers import Buffers
from inplace_lint.sources.lexical import statement_end


def actions_for(finding: Finding, diagnostic: types.Diagnostic, buffers: Buffers) -> Iterator[types.CodeAction]:
    offers = [(f"Ignore {finding.code} for this statement", _suppression(finding, buffers), False)]
    if fix := finding.fix:
        offers.insert(0, (f"{'Fix' if fix.safe else 'Unsafe fix'}: {fix.title}", fix.edits, fix.safe))
    for title, edits, is_preferred in offers:
        if change := _workspace_edit(edits, buffers):
            yield types.CodeAction(title, types.CodeActionKind.QuickFix, [diagnostic], is_preferred, edit=change)


def _workspace_edit(edits: Sequence[Edit], buffers: Buffers) -> types.WorkspaceEdit | None:
    changes: dict[str, list[types.TextEdit]] = defaultdict(list)
    for edit in edits:
        if (document := buffers.document_at(edit.location)) is None:
            return None
        text = edit.text.replace("\r\n", "\n").replace("\n", document.line_end)
        changes[document.uri].append(types.TextEdit(buffers.locate(edit.location).range, text))
    return types.WorkspaceEdit(changes=dict(changes)) if changes else None


def _suppression(finding: Finding, buffers: Buffers) -> tuple[Edit, ...]:
    """On a line of its own above the statement, where it cannot land in a string or after a backslash."""
    at = finding.location
    document = buffers.document_at(at)
    lines = document.lines if document else [""]
    text = "\n".join(lines)
    start = 0
    first = 1
    while (end := statement_end(text, start)) < len(text) and first + text.count("\n", start, end) < at.line:
        start, first = end + 1, first + text.count("\n", start, end) + 1
    indent = lines[first - 1].removesuffix(lines[first - 1].lstrip())
    return (Edit(Location(at.path, first, 1, first, 1, at.cell), f"{indent}# inplace-lint: ignore[{finding.code}]\n"),)
