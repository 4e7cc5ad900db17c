#!/usr/bin/env bash
# Starts a server of its own, runs the four operations through clserve, and stops the server.
set -euo pipefail

examples=$(cd "$(dirname "$0")" && pwd)
PATH=${CLSERVE_BIN_DIR:-$examples/../build/bin}:$PATH
# The settings of another server do not apply to this one, apart from the choice of devices.
for variable in "${!CLSERVE_@}"; do
  [[ $variable == CLSERVE_DEVICES ]] || unset "$variable"
done

scratch=$(mktemp -d)
server=
stop() {
  if [[ $server ]]; then
    kill "$server" 2>/dev/null || true
    wait "$server" || true
  fi
  rm -rf "$scratch"
}
trap stop EXIT
cp "$examples"/*.png "$examples"/*.csv "$scratch"
cd "$scratch"

echo "Starting clserved. Its first start compiles kernels, which takes a while on a CPU."
mkfifo address
clserved --listen 127.0.0.1:0 --metrics-listen '' --data-dir data >address 2>server.log &
server=$!
exec 3<address
if ! read -r -u 3 line; then
  cat server.log >&2
  exit 1
fi
export CLSERVE_SERVER=${line#listening on }

# show TITLE COMMAND
show() {
  printf '\n# %s\n$ %s\n' "$1" "$2"
  eval "$2"
}

show "The devices that the server computes on" \
  "clserve devices"
show "Slice: crop a picture and mirror it" \
  "clserve slice photo.png '10:110, ::-1' -o mirrored.png"
show "Multiply: darken its corners" \
  "clserve multiply photo.png vignette.png --scale 1/255 -o shaded.png"
show "Histogram: one for each channel of the result" \
  "clserve histogram shaded.png"
show "k-NN: the three nearest of 200 points to each query" \
  "clserve knn --points points.csv --queries queries.csv -k 3"

printf '\nNext: start build/bin/clserved, and see build/bin/clserve --help.\n'
