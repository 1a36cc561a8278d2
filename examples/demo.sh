#!/bin/sh
# Runs a batch of tasks and a service on a throwaway cluster, and removes it again.
set -eu
cd "$(dirname "$0")/.."
unset MUSTER_ADDRESS MUSTER_TOKEN
MUSTER_HOME=$(mktemp -d)
export MUSTER_HOME
trap 'muster down && rm -rf "$MUSTER_HOME"' EXIT
trap 'exit 130' INT TERM

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show muster run --count 20 -- python3 examples/some_real_work.py
show muster apply examples/web.yaml
show muster wait web
show muster ps
show muster jobs
echo
