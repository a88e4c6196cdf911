name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    runs-on: ubuntu-latest
    container: quay.io/pypa/manylinux_2_28_x86_64 # The glibc of torch's own wheels.
    timeout-minutes: 90
    env:
      # Makes auditwheel refuse a wheel that needs anything newer.
      AUDITWHEEL_PLAT: manylinux_2_28_x86_64
      CUDA_HOME: /usr/local/cuda-13.0
      # For the much smaller CPU build of torch.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - name: Install nvcc
        run: |
          curl --fail --silent --show-error --location --output /etc/yum.repos.d/cuda.repo \
            https://developer.download.nvidia.com/compute/cuda/repos/rhel8/x86_64/cuda-rhel8.repo
          dnf install --assumeyes cuda-nvcc-13-0 cuda-cudart-devel-13-0 cuda-cccl-13-0
      - uses: actions/checkout@v7
      - run: make wheel PYTHON=python${{ matrix.python }}
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.python }}
          path: dist/*.whl
          if-no-files-found: error
