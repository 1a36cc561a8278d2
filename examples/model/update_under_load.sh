#!/bin/sh
# Serves a small language model behind one address, and updates it while it is being asked:
#   sh examples/model/update_under_load.sh [PORT]
# It needs curl, and a python3 with torch and transformers. The model is 350 MB.
set -eu
address=127.0.0.1:${1:-8080}
work=$(mktemp -d)
cp "$(dirname "$0")/serve.py" "$(dirname "$0")/model.yaml" "$work"
cd "$work"
trap 'touch over; kill ${proxy:-}; wait; muster stop model; rm -r "$work"' EXIT

key=$(python3 -c 'import secrets; print(secrets.token_hex())')
echo "$key" | muster secret set model-key
echo "Authorization: Bearer $key" >header
python3 -c 'from transformers import pipeline
pipeline(model="distilbert/distilgpt2").save_pretrained("weights")' >&2
muster apply model.yaml
muster wait model
muster proxy model --listen "$address" &
proxy=$!

ask() {
    curl -sS --noproxy '*' -H @header -w ' [%{http_code}]\n' "$@" \
        -d 'The cluster is' "http://$address" || true
}
ask --retry 30 --retry-connrefused >/dev/null 2>&1
until [ -e over ]; do ask; done >answers &
asking=$!

sed 's/TOKENS: 4/TOKENS: 8/' model.yaml | muster apply -
muster wait model
touch over
wait "$asking"
sort answers | uniq -c
