#!/usr/bin/env bash
# Installs the committed tree as a stranger would, each way in a new environment outside the
# checkout, and runs the main job from another folder. Needs about 15 GB for CUDA builds of torch.
# The arguments name the ways to try.
set -euo pipefail
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH MAKEFLAGS
cd "$work"
has_nvcc=$(command -v nvcc > /dev/null && echo yes || echo no)

# Makes a new clone and a new current environment, with the packages given.
start_afresh() {
  echo "== $1"
  shift
  rm -rf source environment
  git clone --quiet "$checkout" source
  "$PYTHON" -m venv environment
  if [ $# -gt 0 ]; then environment/bin/pip install --quiet "$@"; fi
}

# The argument says whether the CUDA kernels must have been built.
run_main_job() {
  environment/bin/python -m rle | tee report
  grep -q "^CUDA built *$1" report
  environment/bin/python "$checkout/tools/main_job.py"
}

# Runs those lines of the README's first shell block that grep selects, with the system's tools.
run_readme() {
  local commands
  commands=$(sed -n '/^```sh$/,/^```$/{/^```$/q;/^```/!p}' source/README.md | grep "$@")
  (cd source && PATH=$work/environment/bin:$PATH bash -exc "$commands")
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

from_readme() {
  start_afresh "the README's commands that install"
  run_readme -v '^make '
  run_main_job "$has_nvcc"
}

from_make() {
  start_afresh "the README's make targets"
  run_readme '^make '
}

from_sdist() {
  start_afresh "a wheel from the sdist, without build isolation" \
    "$TORCH" build pybind11 scikit-build-core 'setuptools>=77' cmake ninja
  PATH=$work/environment/bin:$PATH environment/bin/python -m build --no-isolation --outdir dist source > log ||
    { cat log; exit 1; }
  if "$PYTHON" -m zipfile --list dist/*.whl | grep -E 'emulated|tests/'; then exit 1; fi

  for torch in "$TORCH" 'torch==2.10.*' torch; do
    start_afresh "that wheel beside $torch" "$torch" dist/*.whl
    run_main_job "$has_nvcc"
  done
}

from_git() {
  start_afresh "a git URL, with build isolation and no nvcc on the path" "$TORCH"
  env -u CUDA_HOME -u CUDACXX PATH="$(path_without_nvcc)" \
    environment/bin/pip install --quiet "git+file://$work/source"
  run_main_job no

  echo "== the same installation, from inside the unbuilt checkout"
  (cd source && ../environment/bin/python -m rle > /dev/null)
}

for way in "${@:?name a way: readme, make, sdist or git}"; do "from_$way"; done
echo "These installations work: $*."
