// The box that submits, steers and cancels, and what waits in the session.

import { send } from './api.js';
import { $, h, keyed, setText } from './dom.js';
import { clip, name } from './text.js';

const LISTED = 4;
const prompt = $('prompt');
const drafts = new Map();

let session, running, onSent, busy;
let attempt = {};

export function open(next, sent) {
  drafts.set(session, prompt.value);
  [session, onSent] = [next, sent];
  prompt.value = drafts.get(session) ?? '';
  note('');
}

const showWaiting = keyed($('waiting'), ({ label, text, job }) => h('li', h('span.chip', label), h('span.title', name(text)),
  job && h('button.quiet', { ariaLabel: `Cancel the job ${job}`, onclick: () => act('cancel', { job }) }, 'Cancel')));

export function update(status) {
  const jobs = status.jobs ?? [];
  running = jobs.find((job) => job.state === 'running')?.job;
  $('steer').hidden = $('cancel').hidden = !running;
  setText($('submit'), running ? 'Queue job' : 'Submit');
  prompt.placeholder = running ? 'Steer this turn, or queue the next job…' : 'What should Codex do?';
  const waiting = [
    ...jobs.filter((job) => job.state === 'queued').map(({ job }) => ({ label: 'queued', text: job, job })),
    ...(status.mailbox ?? []).map(({ id, text }) => ({ id, label: 'mailbox', text: clip(text, 200) })),
  ];
  const more = waiting.splice(LISTED).length;
  showWaiting(more ? [...waiting, { label: `${more}${status.more ? '+' : ''} more`, text: '' }] : waiting);
}

function note(text, failed = false) {
  setText($('composer-note'), text);
  $('composer-note').classList.toggle('alarm', failed);
}

async function act(action, body) {
  const target = session;
  note('Sending…');
  try {
    await send(action, target, body);
  } catch (error) {
    note(target === session ? error.message : `${target}: ${error.message}`, true);
    return false;
  }
  note('');
  onSent();
  return true;
}

// The text stays until it is stored. Sent again unchanged it has the same id, so it cannot run twice.
async function sendText(action, bodyOf) {
  const [target, text] = [session, prompt.value];
  if (busy) return;
  if (!text.trim()) return prompt.focus();
  const key = JSON.stringify([action, target, bodyOf(text)]);
  if (attempt.key !== key) attempt = { key, id: `web-${crypto.randomUUID().replaceAll('-', '').slice(0, 12)}` };
  busy = true;
  const stored = await act(action, { ...bodyOf(text), id: attempt.id });
  busy = false;
  if (!stored) return;
  attempt = {};
  if (target !== session) drafts.delete(target);
  else if (prompt.value === text) prompt.value = '';
}

$('submit').onclick = () => sendText('submit', (text) => ({ prompt: text, mode: $('mode').value || undefined }));
$('steer').onclick = () => sendText('steer', (text) => ({ text }));
$('cancel').onclick = () => running && act('cancel', { job: running, reason: 'cancelled in the dashboard' });
prompt.onkeydown = (event) => {
  if (event.key !== 'Enter' || event.isComposing) return;
  if (event.ctrlKey || event.metaKey) $('submit').click();
  else if (event.altKey && running) $('steer').click();
  else return;
  event.preventDefault();
};
