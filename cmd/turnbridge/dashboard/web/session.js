// The open session: its heading, and which of its turns are shown.

import { follow, get, persist, poll } from './api.js';
import * as composer from './composer.js';
import { $, fill, h, redraw, setText, show } from './dom.js';
import { number } from './format.js';
import { badge } from './steps.js';
import { name } from './text.js';
import { Transcript } from './transcript.js';

const TURNS_PER_PAGE = 10;
const scroller = $('scroller');

let session = '';
let opened = new AbortController();
let reading = new AbortController();
let page, transcript, heading, onChange;
let refresh = () => {};

// The view stays at the end until the reader scrolls up.
let pinned = true;
let lastTop = 0;
scroller.addEventListener('scroll', () => {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  pinned = !page?.until && (atEnd || (pinned && scroller.scrollTop >= lastTop));
  lastTop = scroller.scrollTop;
}, { passive: true });
scroller.addEventListener('click', (event) => { if (event.target.closest('summary')) pinned = false; });
const resized = new ResizeObserver(() => {
  if (!pinned) return;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
});
resized.observe(scroller);
resized.observe($('transcript'));

export function open(next, changed) {
  if (next === session) return;
  [session, onChange] = [next, changed];
  opened.abort();
  reading.abort();
  opened = new AbortController();
  $('welcome').hidden = Boolean(session);
  for (const id of ['session-head', 'scroller', 'composer']) $(id).hidden = !session;
  show($('session-problem'), '');
  if (!session) return;
  fill($('session-name'), name(session));
  composer.open(session, () => {
    refresh();
    if (page?.until) load({});
    pinned = true;
  });
  showStatus({});
  const { signal } = opened;
  refresh = poll(async () => {
    const status = await get('session', { session }, signal).catch((error) => (error.status === 404 ? { state: 'new' } : undefined));
    if (status && !signal.aborted) showStatus(status);
  }, 1500, signal);
  $('turn-pages').hidden = true;
  load({});
}

function showStatus(status) {
  composer.update(status);
  const where = [status.worker, status.repo ? `${status.repo} @ ${status.commit?.slice(0, 8) ?? ''}` : status.cwd].filter(Boolean).join(' · ');
  if (heading === `${status.state} ${where}`) return;
  heading = `${status.state} ${where}`;
  fill($('session-state'), status.state && badge(status.state));
  fill($('session-where'), name(where));
}

async function load(query) {
  reading.abort();
  reading = new AbortController();
  const { signal } = reading;
  const onProblem = (text) => show($('session-problem'), text);
  const list = h('div');
  page = undefined;
  fill($('transcript'), list);
  await persist(async () => {
    const found = await get('turns', { session, ...query }, signal);
    if (!signal.aborted) page = found;
    return true;
  }, signal, onProblem);
  if (signal.aborted || !page) return;
  onProblem('');
  pinned = !page.until && !query.first;
  transcript = new Transcript(list, () => showPages(true));
  if (!page.total) redraw(transcript);
  showPages(page.first > 1);
  follow(session, page, signal, (event) => {
    transcript.apply(event);
    if (!/^(turn|approval|mail)\./.test(event.type)) return;
    refresh();
    onChange();
  }, onProblem);
}

function showPages(hasEarlier) {
  $('turn-pages').hidden = !hasEarlier && !page.until;
  $('earlier').disabled = !hasEarlier;
  $('later').hidden = $('latest').hidden = !page.until;
  $('turn-number').value = page.until ? page.first : '';
  setText($('turn-range'), page.until ? `to ${number(page.last)} of ${number(page.total)}` : '');
}

$('earlier').onclick = () => load({ before: transcript.firstID ?? '' });
$('later').onclick = () => page && load(page.last + TURNS_PER_PAGE < page.total ? { first: page.last + 1 } : {});
$('latest').onclick = () => load({});
$('turn-pages').onsubmit = (event) => {
  event.preventDefault();
  load($('turn-number').value ? { first: $('turn-number').valueAsNumber } : {});
};
