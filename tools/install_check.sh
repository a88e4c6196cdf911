#!/usr/bin/env bash
# Installs the committed tree as a stranger would, each way in a new environment outside the
# checkout, and runs the main job from another folder. Needs about 15 GB for CUDA builds of torch.
set -euo pipefail
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
cd "$work"
git clone --quiet "$checkout" source

# Makes a new current environment, with the packages given.
new_environment() {
  echo "== $1"
  shift
  rm -rf environment
  "$PYTHON" -m venv environment
  environment/bin/pip install --quiet "$@"
}

# The argument says whether the CUDA kernels must have been built.
run_main_job() {
  environment/bin/python -m rle | tee report
  grep -q "^CUDA built *$1" report
  environment/bin/python "$checkout/tools/main_job.py"
}

path_without_nvcc() {
  mkdir -p bin
  local folder
  IFS=: read -ra folders <<< "$PATH"
  for folder in "${folders[@]}"; do
    if [ -d "$folder" ]; then find "$folder/" -maxdepth 1 ! -type d ! -name nvcc -exec ln -s {} bin/ \; 2> /dev/null; fi
  done
  echo "$work/bin"
}

has_nvcc=$(command -v nvcc > /dev/null && echo yes || echo no)

new_environment "a wheel from the sdist, without build isolation" \
  "$TORCH" build pybind11 scikit-build-core 'setuptools>=77' cmake ninja
PATH=$work/environment/bin:$PATH environment/bin/python -m build --no-isolation --outdir dist source > log ||
  { cat log; exit 1; }
if "$PYTHON" -m zipfile --list dist/*.whl | grep -E 'emulated|tests/'; then exit 1; fi

for torch in "$TORCH" 'torch==2.10.*' torch; do
  new_environment "that wheel beside $torch" "$torch" dist/*.whl
  run_main_job "$has_nvcc"
done

new_environment "a git URL, with build isolation and no nvcc on the path" "$TORCH"
env -u CUDA_HOME -u CUDACXX PATH="$(path_without_nvcc)" \
  environment/bin/pip install --quiet "git+file://$work/source"
run_main_job no

echo "== the same installation, from inside the unbuilt checkout"
(cd source && ../environment/bin/python -m rle > /dev/null)
echo "Every installation works."
