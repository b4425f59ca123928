#!/usr/bin/env bash
# Installs a build that had no Python, then builds and runs examples/embed against it.
# Arguments: cmake, the build directory, its sanitizers, and the CPU plugin's xla_plugins.
set -euxo pipefail
cmake=$1 build=$2 flags=${3:+-fsanitize=$3} plugins=$4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$cmake" --install "$build" --prefix "$work/prefix"
"$cmake" -S "$(dirname "$0")/../../examples/embed" -B "$work/embed" \
  -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CXX_FLAGS="$flags"
"$cmake" --build "$work/embed"
ldd "$work/embed/embed" | grep -F "$work/prefix"

export PJRT_DEVICE=CPU
if "$work/embed/embed" 2>"$work/errors"; then exit 1; fi
grep PJRT_BRIDGE_CPU_PLUGIN "$work/errors"
ln -s "$plugins" "$(dirname "$(find "$work/prefix" -name 'libpjrt_bridge.so*' -print -quit)")"
"$work/embed/embed" | grep "sum 10"
