// Posts each request to a chat, and passes on the answer whenever it comes.
// Standard output and input stand in for the chat. Usage: node chat-approver.mjs
import { createInterface } from "node:readline";
import { nc, plain, prefix, send } from "./bus.mjs";

const posted = new Map(); // approval id -> session

function post(session, { approval, kind, truncated, command, cwd, changes, permissions, questions, mcp }) {
  if (posted.has(approval)) return;
  posted.set(approval, session);
  const what = plain(JSON.stringify({ command, cwd, changes, permissions, questions, mcp, truncated }));
  console.log(`${session} asks (${kind}) ${what}\nanswer with: allow ${approval} or deny ${approval}`);
}

nc.subscribe(`${prefix}.approval.*`, {
  callback(error, request) {
    if (error) throw error;
    const { session, data } = request.json();
    request.respond("defer"); // no more repeats: the answer will come through decide
    post(session, data);
  },
});

// This says what counted: another approver or the deadline may have come first.
nc.subscribe(`${prefix}.events.*.approval.resolved`, {
  callback(error, event) {
    if (error) throw error;
    const { approval, decision, cause } = event.json().data;
    if (posted.delete(approval)) console.log(`${approval} closed: ${decision} (${cause})`);
  },
});

// A deferred request is never repeated, so after a restart it comes from the look-up.
let next;
do {
  const reply = await nc.request(`${prefix}.api.approvals`, JSON.stringify({ next }), { timeout: 15_000 });
  const page = reply.json();
  if (page.code) throw new Error(page.message);
  for (const pending of page.items) post(pending.session, pending);
  next = page.next;
} while (next);

for await (const line of createInterface({ input: process.stdin })) {
  const [word, id = ""] = line.trim().split(/\s+/);
  const [decision, approval] = [word.toLowerCase(), id.toUpperCase()];
  if (posted.has(approval) && ["allow", "deny"].includes(decision)) {
    await send("decide", posted.get(approval), { approval, decision, by: "chat" });
  } else {
    console.log("say allow ID or deny ID, with the id of an open request");
  }
}
await nc.close();
