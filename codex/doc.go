// Package codex is a typed client for `codex app-server`, the JSON-RPC face of
// OpenAI's Codex.
//
// [Spawn] starts a server and holds its process tree; [Dial] joins one that is
// already running. A [Supervisor] does either, and does it again when the
// server dies. One [Client] carries any number of threads, and every method is
// safe for concurrent use.
//
// To run a turn, start or resume a thread, [Client.Subscribe] to it, and call
// [Client.StartTurn]. The [Subscription] is one ordered queue of all that the
// thread and its sub-agents do, their requests for approval included. A
// [Request] gets exactly one reply, and only [Request.Allow] grants anything.
//
// Lines, queues, calls in flight and waits all have limits, set in [Options].
// Methods, items, fields and values from a newer Codex are passed over; they
// never end a turn or the connection.
package codex
