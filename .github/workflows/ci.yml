name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    container: nvidia/cuda:13.0.1-devel-ubuntu24.04 # For nvcc. No GPU is used.
    timeout-minutes: 45
    env:
      # For the much smaller CPU build of torch.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - run: apt-get update && apt-get install --yes clang libclang-rt-dev git python3-dev python3-venv
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # clang-tidy reads only what differs from main.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
