import os
import sys

if __name__ == "__main__":
    # `python -m` puts the working directory first, where a checked `json.py` would be imported in place of Python's.
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
        sys.path[0] = os.path.dirname(sys.executable)  # as for the installed command

    from inplace_lint.cli import main

    main()
