name: inplace-lint
description: Annotate in-place writes that break PyTorch autograd, and the patterns that turn a loss into NaN.

inputs:
  paths:
    description: Files and folders to check, one a line.
    default: .
  args:
    description: More flags for `inplace-lint check`, separated by white space. Quotes and wildcards are not expanded.
    default: ""
  since:
    description: Report only the findings that this commit has not. `base` is a pull request's base, and elsewhere none.
    default: ""
  working-directory:
    description: The folder in which to run.
    default: .
  python-version:
    description: The Python that runs inplace-lint. The job's own stays as it is.
    default: "3.12"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    # `-I` keeps a checked `hashlib.py`, `venv.py` or `pip.py` from being imported.
    - id: keys
      name: Name the caches
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        INPUTS: ${{ toJSON(inputs) }}
      run: |
        digest() { "$PYTHON" -I -c 'import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())'; }
        {
          echo "packages=$({ "$PYTHON" -VV; cat "$GITHUB_ACTION_PATH/pyproject.toml"; } | digest)"
          echo "results=$(printf %s "$INPUTS" | digest)"
        } >> "$GITHUB_OUTPUT"

    - uses: actions/cache@v5
      with:
        path: ${{ runner.temp }}/inplace-lint/packages
        key: inplace-lint-packages-${{ runner.os }}-${{ runner.arch }}-${{ steps.keys.outputs.packages }}

    - id: install
      name: Install inplace-lint
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        home="$RUNNER_TEMP/inplace-lint"
        "$PYTHON" -I -m venv --clear "$home/venv"
        if [ "$RUNNER_OS" = Windows ]; then bin="$home/venv/Scripts"; else bin="$home/venv/bin"; fi
        "$bin/python" -I -m pip install --quiet --disable-pip-version-check --cache-dir "$home/packages" "$GITHUB_ACTION_PATH"
        echo "command=$bin/inplace-lint" >> "$GITHUB_OUTPUT"

    - id: results
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/inplace-lint/results
        key: inplace-lint-results-${{ runner.os }}-${{ steps.keys.outputs.results }}-${{ github.sha }}
        restore-keys: inplace-lint-results-${{ runner.os }}-${{ steps.keys.outputs.results }}-

    # On a pull request, the checkout is a merge whose first parent is the base. A clone of depth 1 lacks that commit.
    - id: since
      name: Fetch the base
      if: inputs.since == 'base' && github.event.pull_request
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        BASE: ${{ github.event.pull_request.base.sha }}
        HEAD: ${{ github.event.pull_request.head.sha }}
      run: |
        read -r first second _ < <(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p' | xargs)
        if [ "$second" = "$HEAD" ]; then BASE=$first; fi
        git cat-file -e "$BASE" || git fetch --quiet --no-tags --depth 1 origin "$BASE"
        echo "base=$BASE" >> "$GITHUB_OUTPUT"

    - id: check
      name: Check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        COMMAND: ${{ steps.install.outputs.command }}
        PATHS: ${{ inputs.paths }}
        ARGS: ${{ inputs.args }}
        SINCE: ${{ inputs.since != 'base' && inputs.since || steps.since.outputs.base }}
      run: |
        # With no delimiter to find, `read` takes everything and reports the end of its input.
        IFS=$'\r\n' read -r -d '' -a paths <<< "$PATHS" || true
        IFS=$' \t\r\n' read -r -d '' -a args <<< "$ARGS" || true
        if [ -n "$SINCE" ]; then args+=("--since=$SINCE"); fi
        "$COMMAND" check --output-format github --cache-dir "$RUNNER_TEMP/inplace-lint/results" "${args[@]}" -- "${paths[@]}"

    # A step of its own, because actions/cache saves nothing once a finding has failed the job.
    - if: ${{ !cancelled() && steps.results.outcome == 'success' && steps.results.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/inplace-lint/results
        key: ${{ steps.results.outputs.cache-primary-key }}
