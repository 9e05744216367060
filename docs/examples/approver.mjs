// Allows one exact command, and denies everything else. Usage: node approver.mjs 'COMMAND WITH ARGUMENTS'
import { nc, prefix } from "./bus.mjs";

// Codex hands each command to a shell. Compare all of it, never a prefix.
const wrapped = /^(?:\/usr)?\/bin\/(?:ba|z)?sh -l?c '([^']*)'$/;
const allowed = process.argv[2];
if (!allowed) throw new Error("name the command to allow");

for await (const request of nc.subscribe(`${prefix}.approval.*`)) {
  const { session, data } = request.json();
  const ok = data.kind === "command" && !data.truncated && !data.permissions && data.command.match(wrapped)?.[1] === allowed;
  const decision = ok ? "allow" : "deny";
  request.respond(JSON.stringify({ decision, by: "approver.mjs" }));
  console.log(session, data.approval, decision);
}
