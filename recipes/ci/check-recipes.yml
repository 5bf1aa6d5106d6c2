# Copy this to .github/workflows/, and fill in RECONCILER.
name: Check recipes

on:
  pull_request:
    paths: ["**.toml"]

permissions:
  contents: read

env:
  # The git address of the reconciler, and the commit or tag to install.
  RECONCILER: git+https://example.com/FILL-IN/idunn-reconciler.git@FILL-IN

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          # The pull request's merge commit, and its first parent: the branch as it is without it.
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$RECONCILER"
      - run: reconcile check . --base HEAD^1
