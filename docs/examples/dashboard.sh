#!/bin/sh
# Prints a line for each stored event, then for each new one. Usage: dashboard.sh [SESSION]
set -eu
: "${NATS_URL:?is not set; turnbridge env prints it}"
prefix=${TURNBRIDGE_PREFIX:-codex}

# tojson keeps a model's escape sequences from the terminal.
nats subscribe --raw --all "$prefix.events.${1:-*}.>" | jq -r --unbuffered '
	select(.type | startswith("turnbridge.token.") | not)
	| "\(.session) \(.type | ltrimstr("turnbridge.")) \(.data | .prompt // .input.command // .command // .status // .decision // .text // "" | tojson)"'
