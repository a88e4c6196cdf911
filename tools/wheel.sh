#!/usr/bin/env bash
# Builds a manylinux wheel with the CUDA kernels for $PYTHON, and puts it into dist/ once it has
# been installed and run. The wheel needs a glibc and a libstdc++ as new as this machine's.
set -euo pipefail
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH MAKEFLAGS
cd "$work"

"$PYTHON" -m venv environment
PATH=$work/environment/bin:$PATH
pip install --quiet 'pip>=25.1'
pip install --quiet "$TORCH" numpy --group "$checkout/pyproject.toml:wheel"
# By way of the sdist, so that nothing built in the checkout gets in.
RLE_CUDA=ON TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST:-All} python -m build --no-isolation --outdir built "$checkout"

# rle must use the very libraries that `import torch` has loaded, not copies.
auditwheel repair --exclude 'libtorch*.so' --exclude 'libc10*.so' --wheel-dir repaired built/*.whl
# This cannot exclude them, so it says linux_x86_64. Its last lines tell what set the tag.
auditwheel show repaired/*.whl
if python -m zipfile --list repaired/*.whl | grep '\.libs/.*\.so'; then
  echo "The wheel must bundle no library." >&2
  exit 1
fi

pip install --quiet --no-deps repaired/*.whl
python -m rle | tee report
grep -q '^CUDA built *yes' report
# A CPU build of torch does not load the CUDA library by itself.
LD_BIND_NOW=1 python -c 'import ctypes, rle; ctypes.CDLL(rle.__path__[0] + "/librle_cuda.so")'
python "$checkout/tools/main_job.py"

mkdir -p "$checkout/dist"
cp --verbose repaired/*.whl "$checkout/dist"
