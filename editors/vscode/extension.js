// Starts inplace-lint-server in the selected Python environment, and again whenever that choice changes.

const fs = require("node:fs");
const path = require("node:path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

const NAME = "inplace-lint";
const SERVER = process.platform === "win32" ? "inplace-lint-server.exe" : "inplace-lint-server";
// The server asks for notebooks itself, but a cell gets quick fixes only if it is selected here too.
const DOCUMENTS = ["file", "untitled", "vscode-notebook-cell"].map((scheme) => ({ scheme, language: "python" }));

let client;
let lastRestart = Promise.resolve();

exports.activate = async (context) => {
  const log = vscode.window.createOutputChannel(NAME, { log: true });
  const environments = await pythonEnvironments(log);

  function restart() {
    lastRestart = lastRestart
      .then(stop)
      .then(() => start(environments, log))
      .catch((error) => log.error(error));
    return lastRestart;
  }

  context.subscriptions.push(
    log,
    vscode.commands.registerCommand(`${NAME}.restart`, restart),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration(NAME) && restart()),
  );
  environments?.onDidChangeActiveEnvironmentPath(restart, undefined, context.subscriptions);
  await restart();
};

exports.deactivate = () => lastRestart.then(stop);

async function start(environments, log) {
  const settings = vscode.workspace.getConfiguration(NAME);
  // With the environment first on its PATH, a server that is installed elsewhere still finds that torch.
  const folders = [...(await selectedFolders(environments)), ...(process.env.PATH ?? "").split(path.delimiter)];
  const installed = folders.filter(path.isAbsolute).map((folder) => path.join(folder, SERVER));
  const named = settings.get("path");
  const command = (named ? [named] : installed).find((file) => fs.existsSync(file));
  if (!command) {
    const cause = named ? `${named} does not exist` : `${SERVER} is not in the selected Python environment or on PATH`;
    vscode.window.showWarningMessage(`${cause}. Install ${NAME}[lsp], then run "${NAME}: Restart Server".`);
    return;
  }
  log.info(`Starting ${command}`);
  const server = { command, options: { env: { ...process.env, PATH: folders.join(path.delimiter) } } };
  client = new LanguageClient(NAME, NAME, server, {
    documentSelector: DOCUMENTS,
    initializationOptions: { verify: settings.get("verify") },
    outputChannel: log,
  });
  await client.start();
}

async function stop() {
  const running = client;
  client = undefined;
  if (running?.isRunning()) {
    await running.stop();
  }
}

/** The interface of Microsoft's Python extension, which need not be installed. */
async function pythonEnvironments(log) {
  try {
    const python = await vscode.extensions.getExtension("ms-python.python")?.activate();
    return python?.environments;
  } catch (error) {
    log.error(error);
  }
}

/** Where the selected environment keeps its commands. On Windows, conda has Python one folder above them. */
async function selectedFolders(environments) {
  const selected = await environments?.resolveEnvironment(environments.getActiveEnvironmentPath());
  const python = selected?.executable.uri?.fsPath;
  return python ? [path.dirname(python), path.join(path.dirname(python), "Scripts")] : [];
}
