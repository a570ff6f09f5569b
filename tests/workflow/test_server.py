"""`inplace-lint-server`, driven by the client of pytest-lsp with the capabilities of real editors."""

import asyncio
import contextlib
import json
import sys
from pathlib import Path
from urllib.request import url2pathname

import psutil
from lsprotocol import types
from pytest_lsp import client_capabilities, make_test_lsp_client
from workflow_support import CALLEE, CALLER, CLEAN, HAZARD, OUT_OF_REACH

SERVER = str(Path(sys.executable).with_name("inplace-lint-server"))


class Editor:
    def __init__(self, client, root):
        self.client, self.root, self.texts, self.version = client, root, {}, 0

    def uri(self, name):
        return name if ":" in name else (self.root / name).as_uri()

    def type(self, name, text):
        self.version += 1
        uri = self.uri(name)
        if uri in self.texts:
            document = types.VersionedTextDocumentIdentifier(self.version, uri)
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        else:
            item = types.TextDocumentItem(uri, "python", self.version, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self.texts[uri] = text
        self.client.diagnostics.pop(uri, None)

    async def until(self, name, holds=lambda listed: True):
        for _ in range(3000):
            if (listed := self.client.diagnostics.get(self.uri(name))) is not None and holds(listed):
                return listed
            await asyncio.sleep(0.01)
        raise AssertionError((name, self.client.diagnostics, self.client.messages))

    async def shows(self, name, *expected):
        """Lines count from 1 here."""
        return await self.until(
            name, lambda listed: tuple((d.code, d.range.start.line + 1) for d in listed) == expected
        )

    async def actions(self, name, diagnostic):
        document, context = types.TextDocumentIdentifier(self.uri(name)), types.CodeActionContext([diagnostic])
        params = types.CodeActionParams(document, diagnostic.range, context)
        return await self.client.text_document_code_action_async(params)

    def applied(self, name, action):
        lines = [line.encode("utf-16-le") for line in self.texts[self.uri(name)].splitlines(keepends=True)]
        for edit in sorted(action.edit.changes[self.uri(name)], key=lambda edit: edit.range.start, reverse=True):
            start, end = edit.range.start, edit.range.end
            new = edit.new_text.encode("utf-16-le")
            lines[start.line : end.line + 1] = [
                lines[start.line][: 2 * start.character] + new + lines[end.line][2 * end.character :]
            ]
        return b"".join(lines).decode("utf-16-le")


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@contextlib.asynccontextmanager
async def editing(project, kind="visual-studio-code", **options):
    client = make_test_lsp_client()
    client.watched = []

    @client.feature(types.CLIENT_REGISTER_CAPABILITY)
    def register(params):
        client.watched += [each.register_options["watchers"][0]["globPattern"] for each in params.registrations]

    await client.start_io(SERVER, cwd=project.root)
    try:
        params = types.InitializeParams(client_capabilities(kind), root_uri=project.root.as_uri())
        params.initialization_options = options
        await client.initialize_session(params)
        yield Editor(client, project.root)
        workers = psutil.Process(client._server.pid).children()
        await client.shutdown_session()
        for _ in range(1000):
            if not (workers := list(filter(is_alive, workers))):
                break
            await asyncio.sleep(0.01)
        assert not workers
    finally:
        if client._server.returncode is None:  # after a failure; the client would wait for it for ever
            client._server.kill()
        await client.stop()


def test_an_editing_session(project):
    project.write({"a.py": CLEAN, "main.py": CALLER, "helpers.py": CALLEE, "signal.py": "raise SystemExit"})
    project.write({f"unrelated{number}.py": "pass" for number in range(30)})

    async def session():
        async with editing(project, verify=False) as editor:
            for step in (unsaved_text, actions, half_typed_text, other_files, crash, notebook, baseline, wrong_config):
                await step(editor)

    asyncio.run(session())
    assert (project.root / "a.py").read_text() == CLEAN


async def unsaved_text(editor):
    editor.type("a.py", HAZARD)
    (diagnostic,) = await editor.shows("a.py", ("IPL101", 5))
    assert diagnostic.severity == types.DiagnosticSeverity.Error
    assert [each.location.range.start.line + 1 for each in diagnostic.related_information] == [4, 6]
    page = Path(url2pathname(diagnostic.code_description.href.removeprefix("file://")))
    assert page.read_text("utf-8").startswith("# IPL101")
    editor.type("untitled:Untitled-1", HAZARD)
    await editor.shows("untitled:Untitled-1", ("IPL101", 5))


async def actions(editor):
    text = HAZARD.replace("out += 1", "'\U0001f525'; out += 1").replace("\n", "\r\n")
    editor.type("a.py", text)
    (diagnostic,) = await editor.shows("a.py", ("IPL101", 5))
    fix, ignore = await editor.actions("a.py", diagnostic)
    assert editor.applied("a.py", fix) == text.replace("out += 1", "out = out + 1")
    assert "# inplace-lint: ignore[IPL101]\r\n'" in editor.applied("a.py", ignore)
    editor.type("a.py", editor.applied("a.py", ignore))
    assert not await editor.actions("a.py", diagnostic)
    await editor.shows("a.py")
    editor.type("a.py", HAZARD.replace("out += 1", "if out.ndim:\n    kept = ('''\n''', out.add_(1))"))
    (diagnostic,) = await editor.shows("a.py", ("IPL101", 7))
    *_, ignore = await editor.actions("a.py", diagnostic)
    assert ":\n    # inplace-lint: ignore[IPL101]\n    kept" in editor.applied("a.py", ignore)


async def half_typed_text(editor):
    editor.type("a.py", HAZARD + "def (")
    (diagnostic,) = await editor.until("a.py")
    assert diagnostic.message.startswith("not checked: ")
    editor.type("a.py", OUT_OF_REACH)
    assert (await editor.until("a.py"))[-1].message.startswith("could not be judged: ")


async def other_files(editor):
    editor.type("helpers.py", CALLEE)
    await editor.shows("helpers.py", ("IPL101", 2))  # by way of a caller that is not open
    editor.type("helpers.py", "\n" + CALLEE)
    assert len(await editor.until("helpers.py")) == 1  # which the very next answer remembers
    editor.type("main.py", CALLER)
    await editor.shows("main.py", ("IPL101", 5))
    editor.type("helpers.py", CALLEE.replace("values += 1", "values = values + 1"))
    await editor.shows("main.py")


async def crash(editor):
    for worker in psutil.Process(editor.client._server.pid).children():
        worker.kill()
    editor.type("a.py", HAZARD)
    await editor.shows("a.py", ("IPL101", 5))


async def notebook(editor):
    texts = {"cell:title": "# Title", "cell:save": HAZARD.partition("out +=")[0], "cell:write": "%ls\nout += 1\n"}
    texts["cell:backward"] = "out.sum().backward()"
    kinds = [types.NotebookCellKind.Markup, *[types.NotebookCellKind.Code] * 3]
    document = types.NotebookDocument(
        editor.uri("n.ipynb"), "jupyter-notebook", 1, list(map(types.NotebookCell, kinds, texts))
    )
    items = [
        types.TextDocumentItem(uri, "markdown" if "title" in uri else "python", 1, text) for uri, text in texts.items()
    ]
    editor.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(document, items))
    editor.texts.update(texts)
    (diagnostic,) = await editor.shows("cell:write", ("IPL101", 2))
    assert [each.location.uri for each in diagnostic.related_information] == ["cell:save", "cell:backward"]
    mended = editor.applied("cell:write", (await editor.actions("cell:write", diagnostic))[0])
    assert mended == "%ls\nout = out + 1\n"

    def edit(version, line, start, end, text):
        where = types.Range(types.Position(line, start), types.Position(line, end))
        cell = types.VersionedTextDocumentIdentifier(version, "cell:write")
        content = types.NotebookDocumentCellContentChanges(cell, [types.TextDocumentContentChangePartial(where, text)])
        change = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(text_content=[content]))
        identifier = types.VersionedNotebookDocumentIdentifier(version, document.uri)
        editor.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(identifier, change))

    edit(2, 0, 0, 0, "# \u2028\f\n")
    await editor.shows("cell:write", ("IPL101", 3))
    edit(3, 2, 4, 6, "= out +")
    await editor.shows("cell:write")


async def baseline(editor):
    def save(name, text):
        (editor.root / name).write_text(text)
        event = types.FileEvent(editor.uri(name), types.FileChangeType.Changed)
        editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))

    entry = {"path": "a.py", "code": "IPL101", "scope": "", "source": "out += 1"}
    (editor.root / "known.json").write_text(json.dumps({"version": 1, "findings": [entry]}))
    save("pyproject.toml", "[tool.inplace-lint]\nbaseline = 'known.json'")
    await editor.shows("a.py")
    assert editor.client.watched == ["**/*.{py,ipynb,toml,yaml,yml}", "**/known.json"]
    save("known.json", json.dumps({"version": 1, "findings": []}))
    await editor.shows("a.py", ("IPL101", 5))


async def wrong_config(editor):
    assert not editor.client.messages
    (editor.root / "pyproject.toml").write_text("[tool.inplace-lint]\nselekt = []\n")
    editor.type("a.py", HAZARD)
    await editor.until("a.py", lambda listed: not listed and editor.client.messages)
    assert "selekt" in editor.client.messages[0].message


def test_the_verdict_comes_later_and_is_remembered(project):
    async def session():
        async with editing(project, "neovim") as editor:
            editor.type("a.py", HAZARD)
            (first,) = await editor.until("a.py")
            assert "confirmed" not in first.message
            await editor.until("a.py", lambda listed: "confirmed by torch" in listed[0].message)
            editor.type("a.py", "\n" + HAZARD)
            (moved,) = await editor.until("a.py")
            assert (moved.range.start.line, "confirmed by torch" in moved.message) == (5, True)
            reports = editor.client.progress_reports.values()
            assert any(each and "replaying" in each[0].title and each[-1].kind == "end" for each in reports)

    asyncio.run(session())
