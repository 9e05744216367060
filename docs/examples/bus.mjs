// The connection that the other examples share.
import { connect } from "@nats-io/transport-node";

export const prefix = process.env.TURNBRIDGE_PREFIX || "codex";

// The JavaScript client does not read a token or password from the URL by itself.
if (!process.env.NATS_URL) throw new Error("NATS_URL is not set; `turnbridge env` prints it");
const url = new URL(process.env.NATS_URL);
const [user, pass] = [url.username, url.password].map(decodeURIComponent);
const login = pass ? { user, pass } : { token: user || undefined };
export const nc = await connect({ servers: url.host, maxReconnectAttempts: -1, ...login });

// send stores an input, and returns its receipt.
export async function send(kind, session, body) {
  const reply = await nc.request(`${prefix}.${kind}.${session}`, JSON.stringify(body), { timeout: 10_000 });
  const receipt = reply.json();
  if (receipt.error) throw new Error(receipt.error.description);
  return receipt;
}

// plain keeps a model's control characters from the terminal.
export const plain = (text) =>
  text.replace(/[^\P{C}\n\t]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
