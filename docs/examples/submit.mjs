// Runs a job and prints its messages as they are written. Usage: node submit.mjs SESSION PROMPT
import { randomUUID } from "node:crypto";
import { nc, plain, prefix, send } from "./bus.mjs";

const [session, prompt] = process.argv.slice(2);
if (!/^[\w-]{1,128}$/.test(session) || session === "_") throw new Error(`bad session name: ${session}`);
const id = randomUUID();

// Subscribe first, so that no event is missed.
const events = nc.subscribe(`${prefix}.events.${session}.>`);
await send("turn", session, { id, prompt });

for await (const message of events) {
  const { type, job, data } = message.json();
  if (job !== id || data.agent) continue;
  if (type === "turnbridge.token.message") process.stdout.write(plain(data.text));
  if (type === "turnbridge.message.completed") console.log();
  if (type === "turnbridge.turn.finished") {
    if (data.error) console.error(plain(`${data.error.code}: ${data.error.message}`));
    process.exitCode = data.status === "completed" ? 0 : 1;
    break;
  }
}
await nc.close();
