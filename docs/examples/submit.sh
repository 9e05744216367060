#!/bin/sh
# Runs a job and prints its answer. Usage: submit.sh SESSION PROMPT
set -eu
: "${NATS_URL:?is not set; turnbridge env prints it}"
prefix=${TURNBRIDGE_PREFIX:-codex}

# Without --no-templates, nats would expand a {{…}} in the prompt.
receipt=$(jq -n --arg prompt "$2" '{$prompt}' | nats request --raw --no-templates --force-stdin "$prefix.turn.$1")
job=$(printf %s "$receipt" | jq -er 'if .error then error(.error.description) else "seq-\(.seq)" end')

while :; do
	status=$(nats request --raw "$prefix.api.job" "{\"session\":\"$1\",\"job\":\"$job\"}")
	case $(printf %s "$status" | jq -r '.state // .code // empty') in
	queued | running | unavailable | "") sleep 1 ;;
	*) break ;;
	esac
done
printf %s "$status" | jq -r 'if .result.status == "completed" then .result.text else error((.result.error // .).message) end'
