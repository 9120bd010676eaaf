name: Submission

# The checker is installed from the base branch, and the pull request's commit is only read as data.
# A pull request can still edit this file, so read any change under .github/ before merging it.
on:
  pull_request:

permissions:
  contents: read

jobs:
  review:
    # Maintainers push branches to the repository itself, and only they may record a reproduction.
    if: github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.base_ref }}
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Install
        run: |
          pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
          pip install .
      - name: Check the pull request's entries
        env:
          HEAD_SHA: ${{ github.event.pull_request.head.sha }}
        run: |
          git fetch --no-tags origin "$HEAD_SHA"
          hand-bench leaderboard review "$HEAD_SHA"

  # A maintainer's branch may add attestations, so its whole board is checked with its own code.
  check:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Install
        run: |
          pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
          pip install .
      - run: hand-bench leaderboard table --check
