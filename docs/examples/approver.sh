#!/bin/sh
# Allows one exact command, and denies everything else. Usage: approver.sh 'COMMAND WITH ARGUMENTS'
set -eu
: "${NATS_URL:?is not set; turnbridge env prints it}"
prefix=${TURNBRIDGE_PREFIX:-codex}

# Codex hands each command to a shell. Compare all of it, never a prefix.
nats subscribe --raw "$prefix.approval.*" | jq -r --unbuffered --arg allowed "$1" '
	["/bin/" + ("bash", "zsh", "sh") | ("", "/usr") + . + (" -c ", " -lc ") + ($allowed | @sh)] as $commands
	| (.data | .kind == "command" and (.command | IN($commands[])) and (.truncated or .permissions | not)) as $ok
	| "\(.session) \(.data.approval) \(if $ok then "allow" else "deny" end)"' |
	while read -r session approval decision; do
		nats publish --quiet "$prefix.decide.$session" "$decision $approval" </dev/null
		echo "$session $approval $decision"
	done
