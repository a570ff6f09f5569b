"""Do work in another process, so that it can use another core or another Python, crash or hang.

The engine, the verifier and the language server all use this one pair: `client.Process` sends a request and waits, and
`child.serve` answers it. While it works, the child may ask the parent a question, and the parent may make further
requests before it answers. Messages are pickled, since both ends are ours and the pipe is private. multiprocessing
would fork a process that has threads, or run the caller's main script again, and it cannot start another Python.
"""
