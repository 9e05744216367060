// Lists the sessions, then prints each change of state. Usage: node dashboard.mjs
import { nc, prefix } from "./bus.mjs";

const events = nc.subscribe(`${prefix}.events.*.turn.*`);

let next;
do {
  const reply = await nc.request(`${prefix}.api.sessions`, JSON.stringify({ next }), { timeout: 15_000 });
  const page = reply.json();
  if (page.code) throw new Error(page.message);
  for (const { session, state } of page.items) console.log(session, state);
  next = page.next;
} while (next);

// Delivery is at least once. Sequence rises as text, so it tells a repeat or a late event.
const latest = new Map();
for await (const message of events) {
  const { type, session, sequence, data } = message.json();
  if (sequence <= (latest.get(session) ?? "")) continue;
  latest.set(session, sequence);
  if (type === "turnbridge.turn.started") console.log(session, "running on", data.worker);
  if (type === "turnbridge.turn.finished") console.log(session, data.status, `${data.usage.total_tokens} tokens`);
}
