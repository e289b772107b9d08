#!/usr/bin/env bash
# Wrote the files beside it, with the muster of 9740806 on PATH, in an empty folder:
#   make.sh sqlite OUT, and MUSTER_STORE=postgres://... make.sh postgres OUT
# They stand for what users have stored, so they are never written again.
set -euo pipefail
kind=$1 out=$2
export MUSTER_DIR=state USER=operator
engine=(muster sim --port '{port}' --speed 4)
m() { muster --as operator "$@"; }
await() { for _ in $(seq 300); do "$@" && return; sleep 0.5; done; return 1; }
has() { [ "$(muster status --json 2>/dev/null | grep -c "\"state\": *\"$1\"")" -ge "$2" ]; }

key=$(m token create apps --scope infer --priority 5 --json | sed -n 's/.*"token": *"\([^"]*\)".*/\1/p')
m token create old --scope read >/dev/null
m token revoke old --why "left the rota"
m measure --target ttft=2s --max-requests 60 --input-tokens 32 --output-tokens 8 -- env HF_TOKEN=first-made-up-secret "${engine[@]}"
m size --peak 60/min
muster sim --port 24981 --weights tuned & odd=$!
muster --as operator serve --listen 24980 --admin 24982 --replicas 2 -- env HF_TOKEN=first-made-up-secret "${engine[@]}" & server=$!
trap 'kill $odd $server 2>/dev/null' EXIT
await has serving 2
m check
m drill --yes drain || true
m deploy --why "a new token" --force -- env HF_TOKEN=second-made-up-secret "${engine[@]}"
m deploy --why "try the cache" -- sh -c 'echo cannot reach collector.acme.de from gpu-node-7; exit 1' data/hfcache '{port}' || true
m add http://127.0.0.1:24981 --detach
await muster --as operator accept u1 --why "a fine-tune that we trust"
await has serving 3
m remove u1
m drain "$(muster status --json | sed -n 's/.*"name": *"\(r[0-9]*\)".*/\1/p' | tail -n 1)" --why "its fan is loud"
m note "That peak was a crawler"
m redact "$(m note "a password" --json | sed -n 's/.*"id": *\([0-9]*\).*/\1/p' | head -n 1)" --why "held a password"
curl -sS -H "Authorization: Bearer $key" -H 'Content-Type: application/json' http://127.0.0.1:24980/v1/responses \
	-d '{"model":"sim","input":"hello","max_output_tokens":8}' >response.json
muster status --json >status.json
kill $server; wait $server

echo "$key" >key
muster log --all --json >log.json
muster token list --json >tokens.json
muster verify --json >verify.json
muster backup backup.db
[ "$kind" = sqlite ] || pg_dump --inserts --no-owner "$MUSTER_STORE" | grep -v '^\\' >store.sql
tar --owner 0 --group 0 --numeric-owner -czf "$out/$kind.tar.gz" ./*
