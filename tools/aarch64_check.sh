#!/usr/bin/env bash
# Cross-compiles rle for aarch64 and runs the kernel tests under qemu-user, with real aarch64
# builds of Python and torch. Needs Debian with g++-aarch64-linux-gnu and qemu-user.
# Arguments go to pytest, but `--build TARGET` only builds that target of CMake.
set -euo pipefail
export RLE_CUDA=OFF
work=$PWD/build/aarch64
root=$work/root
packages=$work/packages
site=$work/site

if [ ! -d "$root" ]; then
  # apt keeps its state here, so the system's own architectures stay as they are.
  mkdir -p "$work"/apt/{lists,archives}/partial
  touch "$work/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State="$work/apt" -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt")
  "${apt[@]}" update
  "${apt[@]}" install --yes --download-only --no-install-recommends python3 libstdc++6
  for package in "$work"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root.partial"; done
  [ -e "$root.partial/lib" ] || ln -s usr/lib "$root.partial/lib"
  mv "$root.partial" "$root"
fi
arm_python=(qemu-aarch64 -L "$root" "$root/usr/bin/python3")

ask_version='import sysconfig; print(sysconfig.get_python_version())'
version=$("${arm_python[@]}" -c "$ask_version")
if [ "$version" != "$(python -c "$ask_version")" ]; then
  echo "The environment's Python must be $version, as the distribution's is." >&2
  exit 1
fi

if [ ! -d "$packages" ]; then
  install=(pip install --quiet --target "$packages.partial" --python-version "$version"
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all:)
  # The oldest supported torch is a small CPU build on Arm. pip would judge its dependencies by
  # this machine's architecture, so they are named here.
  "${install[@]}" --no-deps torch==2.10.0
  "${install[@]}" filelock fsspec jinja2 networkx sympy typing-extensions \
    numpy pytest hypothesis ml_dtypes pycocotools safetensors
  mv "$packages.partial" "$packages"
fi

# The host's Python headers serve, as both are 64-bit builds of the same version.
include=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
cmake -G Ninja -B "$work/build" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DPython_EXECUTABLE="$(command -v python)" \
  -DPython_INCLUDE_DIR="$include" -DRLE_TORCH_DIR="$packages/torch" -DRLE_WERROR=ON
if [ "${1-}" = --build ]; then
  exec cmake --build "$work/build" --parallel "$(nproc)" --target "$2"
fi
cmake --build "$work/build" --parallel "$(nproc)"
rm -rf "$site"
mkdir -p "$site"
tar --create --exclude '*.so' rle | tar --extract --directory "$site"
cp "$work/build/librle_ops.so" "$site/rle/"
cp "$work"/build/_native*.so "$site/rle/_native.so"

export PYTHONPATH=$site:$packages
"${arm_python[@]}" -P -m rle
"${arm_python[@]}" -P -m pytest -q -p no:cacheprovider -m 'not large and not gpu_only' "$@"
