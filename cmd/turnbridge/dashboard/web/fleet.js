// The workers, the queue and the list of sessions.

import { $, h, keyed, setText, show } from './dom.js';
import { ago, number } from './format.js';
import { badge } from './steps.js';
import { name } from './text.js';

const SESSION_NAME = /^(?!_$)[\w-]{1,128}$/;

export const linkTo = (session) => `#session=${encodeURIComponent(session)}`;

// What the list should hold.
export const query = { filter: '', page: 0 };

export function start(refresh) {
  const ask = (change) => {
    Object.assign(query, change);
    $('session-list').scrollTop = 0;
    refresh();
  };
  $('filter').oninput = () => ask({ filter: $('filter').value.trim(), page: 0 });
  $('page-back').onclick = () => ask({ page: query.page - 1 });
  $('page-on').onclick = () => ask({ page: query.page + 1 });
  $('find').onsubmit = (event) => {
    event.preventDefault();
    if (!SESSION_NAME.test(query.filter)) return;
    location.hash = linkTo(query.filter);
    $('filter').value = '';
    ask({ filter: '', page: 0 });
  };
  $('create').onclick = $('find').onsubmit;
  $('sessions').onkeydown = (event) => {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!by) return;
    event.preventDefault();
    const stops = [$('filter'), ...$('session-list').querySelectorAll('a')];
    stops[stops.indexOf(document.activeElement) + by]?.focus();
  };
}

const showRows = keyed($('session-list'), (row) => h('li',
  h('a', { href: linkTo(row.session), title: row.session }, h('span.dot'), h('span.title', row.session), h('span.muted'))), (row) => row.session);

const showWorkers = keyed($('worker-list'), (w) => h('li',
  h('span.title', { title: `version ${w.version}` }, name(w.worker)),
  w.paused ? badge('failed', `paused: ${w.paused}`) : w.draining && badge('queued', 'draining'),
  h('span.muted', `${w.running} / ${w.slots}`), h('progress', { max: w.slots, value: w.running, ariaLabel: 'Slots in use' })));

export function update({ prefix, fleet, sessions }, open) {
  const workers = (fleet.items ?? []).toSorted((a, b) => a.worker.localeCompare(b.worker));
  const { running } = sessions;
  show($('prefix'), prefix);
  setText($('stat-workers'), number(workers.length));
  setText($('stat-workers').previousSibling, workers.length === 1 ? 'worker' : 'workers');
  setText($('stat-running'), workers.length ? number(running) : '–');
  setText($('stat-queued'), workers.length ? number(Math.max(0, fleet.queued - running)) : '–');
  showWorkers(workers);

  showRows(sessions.items).forEach(({ firstChild: link }, i) => {
    const row = sessions.items[i];
    const state = row.asking ? 'asking' : (row.state === 'idle' && row.outcome) || row.state;
    const dot = `dot is-${state}`;
    if (link.firstChild.className !== dot) link.firstChild.className = dot;
    setText(link.lastChild, ['idle', 'completed'].includes(state) ? ago(row.updated) : state);
    link.ariaCurrent = row.session === open ? 'page' : null;
  });
  setText($('session-total'), number(sessions.total) + (sessions.listing ? '…' : ''));
  query.page = Math.min(query.page, sessions.pages - 1);
  $('session-pages').hidden = sessions.pages < 2;
  $('page-back').disabled = sessions.page === 0;
  $('page-on').disabled = sessions.page === sessions.pages - 1;
  setText($('page-number'), `${number(sessions.page + 1)} of ${number(sessions.pages)}`);

  const valid = SESSION_NAME.test(query.filter);
  show($('create'), valid && !sessions.items.some((row) => row.session === query.filter) && `Open “${query.filter}”`);
  $('create').href = linkTo(query.filter);
  show($('session-none'), query.filter ? !valid && 'A name has only letters, digits, _ and -.' : !sessions.total && !sessions.listing && 'No sessions yet.');
}
