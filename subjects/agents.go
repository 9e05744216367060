package subjects

const agentRoot = "agents"

// AgentService is the micro service and queue group of the Agent Protocol.
const AgentService = agentRoot

// AgentKind is the kind of agent that turnbridge offers.
const AgentKind = "codex"

// Agent is an Agent Protocol subject; verb is "prompt", "status" or "hb".
func Agent(verb, owner, session string) string {
	return agentRoot + "." + verb + "." + AgentKind + "." + owner + "." + session
}

// AgentAnswer is where a caller answers one query. The protocol's own hosts take
// answers there, so callers' permissions allow it; the worker's inbox stays closed to them.
func AgentAnswer(token string) string { return "_INBOX." + agentRoot + "." + token }
