// The steps of a turn. Each takes in events cheaply, and builds its elements only when it is shown.

import { Diff } from './diff.js';
import { fill, h, redraw } from './dom.js';
import { duration } from './format.js';
import { LongText, clip, exact, long, markdown, name, output, prose } from './text.js';

export const badge = (state, text = state) => h(`span.badge.is-${/^\w+$/.test(state) ? state : 'other'}`, name(text));
export const json = (value) => (value === undefined ? '' : JSON.stringify(value, null, 2));

// Fold builds its body when it is first opened.
export function fold(head, body, open) {
  const el = h('details', head);
  const build = () => { if (el.open && el.childElementCount === 1) el.append(h('div.body', body())); };
  el.addEventListener('toggle', build);
  el.open = open;
  build();
  return el;
}

// Step is drawn whole from its data whenever that changes.
export class Step {
  constructor(build, data = {}) {
    this.build = build;
    this.data = data;
  }

  update(data) {
    Object.assign(this.data, data);
    if (this.node) redraw(this);
  }

  get el() {
    if (!this.node) {
      this.node = h('div.step');
      this.draw();
    }
    return this.node;
  }

  draw() {
    const { agent, truncated } = this.data;
    this.node.classList.toggle('sub-agent', Boolean(agent));
    fill(this.node, agent && h('div.label', 'Sub-agent ', name(agent.slice(-8))), this.build(this.data, this),
      truncated && h('div.label', 'Cut short: this is not all of it.'));
  }
}

export function message() {
  const text = new LongText('div.prose', markdown, '', { follow: true });
  return Object.assign(new Step((d) => (d.discarded
    ? fold(h('summary.label', 'A message that was cut off'), () => text.el, false)
    : h(`div.message${d.done ? '' : '.streaming'}${d.phase === 'commentary' ? '.commentary' : ''}`, text.el))), { text });
}

export function reasoning() {
  const text = new LongText('div.prose', markdown, '', { follow: true });
  return Object.assign(new Step(() => h('div.reasoning', fold(h('summary.label', 'Reasoning'), () => text.el, true))), { text });
}

const TOOLS = { command: 'Run', file_change: 'Edit', mcp: 'MCP', web_search: 'Search', agent: 'Agent', image: 'Image' };
const OPEN_DIFF = 4000;

export function tool() {
  const text = new LongText('pre.output', output, '', { follow: true });
  const build = (d, step) => {
    const input = d.input ?? {};
    const title = input.command || input.changes?.map((c) => c.path.split(/[\\/]/).pop()).join(', ') || input.query || input.path || d.name || '';
    const diff = input.changes && (step.diff ??= new Diff(input.changes));
    const status = d.status ?? (d.asking ? 'asking' : 'running');
    const head = h('summary', h('span.verb', name(TOOLS[d.kind] ?? d.kind ?? 'Tool')), h('span.title', name(clip(title.split('\n')[0], 200))), diff?.stat,
      d.duration_ms > 0 && h('span.muted', duration(d.duration_ms)), badge(status, d.exit_code ? `exit ${d.exit_code}` : { completed: 'done', asking: 'waits for approval' }[status]));
    head.onclick = () => { step.open = !head.parentElement.open; };
    const small = !diff || input.changes.reduce((sum, c) => sum + c.diff.length, 0) < OPEN_DIFF;
    const body = () => [(title.length > 200 || title.includes('\n')) && long('pre.exact', exact, input.command),
      long('pre', exact, input.prompt || json(input.arguments)), diff?.el, text.el];
    return h('div.tool', fold(head, body, step.open ?? small));
  };
  return Object.assign(new Step(build), { text });
}

export const plan = () => new Step((d) => h('div.plan', h('div.label', 'Plan'), long('div.prose', prose, d.explanation),
  h('ol', (d.steps ?? []).slice(0, 200).map((s) => h(`li.${{ completed: 'done', in_progress: 'doing' }[s.status] ?? 'pending'}`,
    { title: s.status.replace('_', ' ') }, prose(clip(s.step, 1000)))))));

const DECISIONS = { allow: 'allowed', allow_session: 'allowed for the session', deny: 'denied', cancel: 'denied, and the job cancelled' };
const CAUSES = { timeout: 'nobody answered in time', invalid_reply: 'the reply was invalid', policy: 'by policy', turn_ended: 'the turn ended', answered_elsewhere: 'answered elsewhere' };

export const approval = () => new Step(({ request = {}, result, tool: waiting }) => {
  if (waiting && !result) return undefined; // the tool itself says so
  const what = request.command || request.changes?.map((c) => c.path).join(', ') || request.questions?.map((q) => q.question).join(' ')
    || request.mcp?.message || json(request.permissions).replace(/\s+/g, ' ');
  const answers = Object.values(result?.answers ?? {}).flat().join(', ');
  const notes = result ? [result.by && `by ${result.by}`, CAUSES[result.cause], result.reason, answers && `“${answers}”`].filter(Boolean) : [];
  const state = result ? badge(result.decision?.startsWith('allow') ? 'completed' : 'declined', DECISIONS[result.decision] ?? 'closed') : badge('asking', 'waits for approval');
  return h('div.verdict', state, h('span.title', name(clip(what, 200))), notes.length > 0 && h('span.muted', prose(clip(notes.join(' · '), 2000))));
});

export const mail = () => new Step((d) => h('div.said.steer',
  h('div.label', d.via === 'steer' ? 'Steer' : 'Message', d.from && [' from ', name(d.from)]), long('div.prose', prose, d.text)));

export const notice = (tone, title, text) => new Step(() => h(`div.notice.${tone}`, h('strong', prose(title)), long('div.prose', prose, text)));
