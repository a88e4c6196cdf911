name: Weekly

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    container: nvidia/cuda:13.0.1-devel-ubuntu24.04 # For nvcc. No GPU is used.
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # The full checks, then the suite beside the oldest and the newest torch.
        arguments: [check-all, "test TORCH='torch==2.10.*'", test TORCH=torch]
    env:
      # For the much smaller CPU build of torch.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - run: apt-get update && apt-get install --yes clang libclang-rt-dev git python3-dev python3-venv
      - uses: actions/checkout@v7
      - run: make ${{ matrix.arguments }}
