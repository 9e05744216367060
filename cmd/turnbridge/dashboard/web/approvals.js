// Pending approvals. A request can be allowed only once it is here whole.

import { get, send } from './api.js';
import { Diff } from './diff.js';
import { $, arrange, fill, h, setText, show } from './dom.js';
import { linkTo } from './fleet.js';
import { countdown, number, plural } from './format.js';
import { questionsForm, schemaForm } from './questions.js';
import { fold } from './steps.js';
import { LongText, exact, name } from './text.js';

// After a card has appeared or moved, a click was probably meant for what was there before.
const SETTLE = 600;
const TITLES = { command: 'Run a command', file_change: 'Change files', permissions: 'Grant permissions', question: 'Answer a question', mcp: 'MCP request' };

class Card {
  constructor(ref) {
    this.ref = ref;
    this.allows = [];
    this.title = h('h3', 'Approval');
    this.clock = h('span.clock', { role: 'timer', title: 'Denied if nobody answers in this time' });
    this.body = h('div.request', h('p.muted', 'Fetching the whole request…'));
    this.note = h('p', { role: 'status', hidden: true });
    this.deny = h('button.danger.deny', { type: 'button', onclick: () => this.decide('deny') }, 'Deny');
    this.actions = h('div.actions', this.deny);
    this.el = h('form.card', { ariaLabel: `Approval for ${ref.session}`, onsubmit: (event) => event.preventDefault() },
      h('header', this.title, this.clock), h('a.from', { href: linkTo(ref.session) }, ref.session), this.body, this.note, this.actions);
    this.tick();
    this.load();
  }

  async load() {
    try {
      this.describe(await get('approval', { id: this.ref.id }));
    } catch (error) {
      fill(this.body, h('p.alarm', `The whole request could not be fetched, so it cannot be allowed here. ${error.message}`));
      setTimeout(() => this.el.isConnected && this.load(), 3000);
    }
    settle(this);
  }

  describe(a) {
    const views = [];
    const field = (label, tag, text) => {
      if (!text) return undefined;
      views.push(new LongText(tag, exact, text));
      return h('div', h('div.label', label), views.at(-1).el);
    };
    const line = (label, text) => text && h('div', h('div.label', label), h('div.mono', name(text)));
    const diff = a.changes && new Diff(a.changes);
    const lines = a.command?.split('\n').length;
    this.form = a.questions ? questionsForm(a.questions) : a.mcp?.schema && schemaForm(a.mcp.schema);
    fill(this.title, name(TITLES[a.kind] ?? a.kind));
    const parts = [
      line('Asked by the sub-agent', a.agent), field(lines > 1 ? `Command, ${plural(lines, 'line')}` : 'Command', 'pre.exact.command', a.command),
      line('Directory', a.cwd), diff && h('div', h('div.label', plural(a.changes.length, 'file'), diff.stat), diff.el),
      field('Permissions', 'pre.exact', a.permissions_text),
      line('Server', a.mcp?.server), line('Tool', a.mcp?.tool), field('Arguments', 'pre.exact', a.arguments_text),
      field('Message', 'div.prose', a.mcp?.message), field('Address', 'pre.exact', a.mcp?.url),
      field('The model’s reason', 'div.prose', a.reason), this.form?.el,
    ];
    const paged = [diff, ...views].some((view) => view?.parts.length > 1);
    fill(this.body, parts,
      a.metadata_text && fold(h('summary.label', 'The job’s metadata'), () => new LongText('pre.exact', exact, a.metadata_text).el, false),
      paged && h('p.caution', 'This request is long, and is shown in parts. Allowing it allows them all.'),
      a.unsandboxed && h('p.caution', 'If allowed, it runs outside the sandbox.'),
      a.truncated && h('p.alarm', 'Only part of this request is known, so it cannot be allowed here.'));
    const allow = (style, decision, label) => h(`button.${style}`, { type: 'button', ariaDisabled: 'true', onclick: () => this.decide(decision) }, label);
    const repeatable = a.kind === 'command' || a.kind === 'file_change' || a.mcp?.tool;
    this.allows = a.truncated ? [] : [
      allow('primary.allow', 'allow', a.questions ? 'Answer' : 'Allow'), repeatable && allow('allow-session', 'allow_session', 'Allow for session'),
    ].filter(Boolean);
    this.actions.prepend(...this.allows);
  }

  set armed(armed) {
    this.ready = armed;
    for (const button of this.allows) button.ariaDisabled = String(!armed);
  }

  async decide(decision) {
    const allowing = decision !== 'deny';
    if (this.busy || (allowing && !(this.ready && this.el.reportValidity()))) return;
    this.busy = true;
    this.say('Sending…');
    try {
      await send('decide', this.ref.session, { approval: this.ref.id, decision, ...(allowing && this.form?.reply()) });
      this.say('Sent. The first decision to reach the worker counts.');
    } catch (error) {
      this.say(error.message, 'alarm');
    }
    this.busy = false;
  }

  say(text, tone = 'muted') {
    show(this.note, text);
    this.note.className = tone;
  }

  tick() {
    const left = Date.parse(this.ref.deadline) - Date.now();
    setText(this.clock, countdown(left));
    this.clock.classList.toggle('urgent', left < 30_000);
  }
}

let cards = [];

// Disarms a card and those below it for a moment.
function settle(first) {
  if (!cards.includes(first)) return;
  for (const card of cards.slice(cards.indexOf(first))) {
    card.armed = false;
    clearTimeout(card.settling);
    card.settling = setTimeout(() => { card.armed = true; }, SETTLE);
  }
}

export function update({ approvals, pending, problem }) {
  const before = cards;
  const hadFocus = $('cards').contains(document.activeElement);
  cards = approvals.map((ref) => before.find((card) => card.ref.id === ref.id) ?? new Card(ref));
  arrange($('cards'), cards.map((card) => card.el));
  settle(cards.find((card, i) => card !== before[i]));
  if (hadFocus && document.activeElement === document.body) $('approvals').focus();
  for (const card of cards) card.tick();
  for (const id of ['pending', 'tab-pending']) show($(id), pending && number(pending));
  show($('cards-note'), pending ? pending > cards.length && `${number(pending - cards.length)} more wait.` : !problem && 'Nothing waits for an answer.');
  document.title = `${pending ? `(${pending}) ` : ''}turnbridge`;
}

setInterval(() => cards.forEach((card) => card.tick()), 1000);
