// Starts the page, and routes its address and keys.

import { get, poll, takeToken } from './api.js';
import * as approvals from './approvals.js';
import { $, show } from './dom.js';
import * as fleet from './fleet.js';
import * as session from './session.js';

let open = '';

takeToken();

const refresh = poll(async () => {
  const overview = await get('overview', { ...fleet.query, session: open }, AbortSignal.timeout(15_000)).catch((error) => ({ problem: error.message }));
  show($('problem'), overview.problem);
  if (!overview.fleet) return;
  fleet.update(overview, open);
  approvals.update(overview);
}, 500);

// A narrow window shows one pane at a time.
function showPane(pane) {
  document.body.dataset.pane = pane;
  for (const tab of $('panes').children) tab.ariaPressed = String(tab.dataset.pane === pane);
}

function route() {
  takeToken(open && fleet.linkTo(open));
  open = new URLSearchParams(location.hash.slice(1)).get('session') ?? '';
  session.open(open, refresh);
  showPane(open ? 'session' : 'sessions');
  if (document.activeElement === $('filter')) $('prompt').focus();
  refresh();
}

function setTheme(theme) {
  if (!theme) return;
  document.documentElement.dataset.theme = theme;
  localStorage.setItem('theme', theme);
}

const KEYS = { '/': ['sessions', 'filter'], p: ['session', 'prompt'], a: ['approvals', 'approvals'] };

addEventListener('keydown', (event) => {
  const typing = event.target.matches('input, textarea, select');
  if (typing && event.key === 'Escape') event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !KEYS[event.key]) return;
  event.preventDefault();
  const [pane, id] = KEYS[event.key];
  showPane(pane);
  $(id).focus();
});
addEventListener('click', ({ target }) => { if (target.closest('a[href^="#session="]')) showPane('session'); });
addEventListener('hashchange', route);
document.addEventListener('visibilitychange', refresh);
for (const tab of $('panes').children) tab.onclick = () => showPane(tab.dataset.pane);
$('theme').onclick = () => {
  const dark = (document.documentElement.dataset.theme ?? (matchMedia('(prefers-color-scheme: dark)').matches && 'dark')) === 'dark';
  setTheme(dark ? 'light' : 'dark');
};

setTheme(localStorage.getItem('theme'));
fleet.start(refresh);
route();
