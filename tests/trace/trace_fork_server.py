"""Runs one command for each line of input. The test process itself cannot fork: autograd's threads forbid it."""

import atexit
import gc
import json
import os
import sys
import tempfile

import torch
import torch._dynamo  # every optimizer imports it

import inplace_lint.cli.app
import inplace_lint.trace.install
from inplace_lint.cli import main


def serve():
    """Returns only in a child."""
    for request in sys.stdin:
        folder, arguments, environment = json.loads(request)
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            if (child := os.fork()) == 0:
                os.dup2(out.fileno(), 1)
                os.dup2(err.fileno(), 2)
                os.chdir(folder)
                os.environ.update(environment)
                tempfile.tempdir = None
                return arguments
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            out.seek(0)
            err.seek(0)
            print(json.dumps([status, out.read(), err.read()]), flush=True)
    os._exit(0)


torch.set_num_threads(1)
gc.freeze()
sys.argv = [inplace_lint.__name__, "run", *serve()]
try:
    main()
except SystemExit as leaving:  # Python's usual exit, but for unloading torch, which would take most of the time
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(leaving.code)
