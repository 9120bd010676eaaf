name: Tests

on:
  push:
    branches: [main]
  pull_request:
    # submission.yml checks these.
    paths-ignore: ["leaderboard/entries/**"]
  # Libraries change even in a week when this project does not.
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  UV_TORCH_BACKEND: cpu

jobs:
  tests:
    name: ${{ matrix.versions }} libraries
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        versions: [lowest, newest]
    # Debian has Chromium and a matching driver as plain packages.
    container: node:26-trixie
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends chromium chromium-driver pipx xvfb
          npm install --prefix examples --no-package-lock --no-audit --no-fund
          pipx install --global uv
          uv python install
          .ci/install-bounds ${{ matrix.versions }} /opt/venv "$(uv python find)"
          echo /opt/venv/bin >> "$GITHUB_PATH"
      - name: Run the wheel outside the checkout
        run: ulimit -v 8000000 && .ci/check-installed /opt/venv
      - name: Make the light install
        if: matrix.versions == 'newest'
        run: .ci/check-light-install
      - name: Lint
        if: matrix.versions == 'newest'
        run: |
          uv pip install --python /opt/venv --editable ".[dev]"
          ruff check
          ruff format --check
          mypy
          lint-imports
          hand-bench leaderboard table --check
      - name: Test
        run: |
          uv pip install --python /opt/venv --no-deps --editable .
          pytest

  plain:
    name: A plain install on Python 3.15
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Install
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install torch torchvision --index-url https://download.pytorch.org/whl/cpu
          "$RUNNER_TEMP/venv/bin/pip" install .
      - name: Run the README's first command
        run: ulimit -v 8000000 && .ci/check-installed "$RUNNER_TEMP/venv"

  slow:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 180
    container: node:26-trixie
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends pipx
          pipx install --global uv
          uv venv --seed /opt/venv
          uv pip install --python /opt/venv --editable ".[dev]"
          echo /opt/venv/bin >> "$GITHUB_PATH"
      - run: pytest -m slow
