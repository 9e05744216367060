// Turns a session's events into turns and steps.

import { Diff } from './diff.js';
import { Pager, arrange, fill, h, redraw } from './dom.js';
import { duration, usage, when } from './format.js';
import * as steps from './steps.js';
import { clip, exact, long, name, prose } from './text.js';

const MAX_TURNS = 20;
const PART_STEPS = 60;

const keyOf = (...parts) => JSON.stringify(parts);

class Turn {
  constructor(event) {
    this.id = event.id;
    this.job = event.job;
    this.byKey = new Map();
    this.steps = [];
    this.diffs = new Map();
    this.pager = new Pager(this, { follow: true });
    this.list = h('div.steps');
    this.changes = h('div.steps');
    this.foot = h('footer');
    const d = event.type === 'turn.started' ? event.data : {};
    const facts = [d.model, d.mode, d.sandbox, d.network && 'network', d.attempt > 1 && `attempt ${d.attempt}`].filter(Boolean);
    this.el = h('article.turn',
      h('div.said', h('div.label', h('span.job', name(clip(event.job ?? '', 40))), h('time', when(event.time)), h('span.facts', facts.map((fact) => h('span.chip', name(fact))))),
        d.prompt ? long('div.prose', prose, d.prompt) : event.type === 'turn.finished' && h('div.muted', 'This job did not start, or its start is no longer kept.')),
      this.pager.el, this.list, this.changes, this.foot);
    redraw(this);
  }

  // Returns the step of an item, making it if it is new.
  step(kind, id, { agent }, make = steps[kind]) {
    const key = keyOf(kind, id, agent);
    if (!this.byKey.has(key)) {
      const step = Object.assign(make(), { kind });
      step.update({ agent });
      this.byKey.set(key, step);
      this.steps.push(step);
      redraw(this);
    }
    return this.byKey.get(key);
  }

  apply({ id, type, data: d }) {
    const notice = (...words) => this.step('notice', id, d, () => steps.notice(...words));
    switch (type) {
      case 'token.message': return this.step('message', d.item, d).text.append(d.text);
      case 'token.reasoning': return this.step('reasoning', d.item, d).text.append(d.text);
      case 'token.output': return this.step('tool', d.item, d).text.append(d.text);
      case 'message.completed': {
        const step = this.step('message', d.item, d);
        if (!d.truncated || step.text.empty) step.text.set(d.text);
        return step.update({ done: true, phase: d.phase, truncated: d.truncated });
      }
      case 'message.discarded': return this.step('message', d.item, d).update({ discarded: true });
      case 'tool.started': return this.step('tool', d.item, d).update(d);
      case 'tool.completed': {
        // What was streamed is longer than the output here, which is cut.
        const step = this.step('tool', d.item, d);
        const streamed = !step.text.empty && (d.truncated || !d.output);
        if (!streamed) step.text.set(d.output);
        return step.update({ ...d, output: '', truncated: d.truncated && !streamed });
      }
      case 'plan.updated': return this.step('plan', '', d).update({ explanation: '', ...d });
      case 'approval.requested': {
        const tool = this.byKey.get(keyOf('tool', d.item, d.agent));
        tool?.update({ asking: true });
        return this.step('approval', d.approval, d).update({ request: d, tool });
      }
      case 'approval.resolved': {
        const step = this.step('approval', d.approval, d);
        step.data.tool?.update({ asking: false });
        return step.update({ result: d });
      }
      case 'mail.delivered': return this.step('mail', id, d).update(d);
      case 'turn.retrying': return notice('warning', 'Retrying', d.message);
      case 'turn.warning': return notice('warning', 'Warning', d.message);
      case 'diff.updated': this.diffs.set(d.agent, d.diff); this.diffsChanged = true; break;
      case 'usage.updated': this.usage = d; break;
      case 'turn.finished':
        if (d.text && !this.steps.some((step) => step.kind === 'message')) this.apply({ type: 'message.completed', data: { item: id, text: d.text } });
        if (d.output !== undefined) this.step('output', id, d, () => new steps.Step(() => h('div.tool', long('pre', exact, steps.json(d.output)))));
        if (d.error) notice(d.status === 'cancelled' ? 'plain' : 'failure', d.error.code, d.error.message);
        this.usage = d.usage;
        return this.close(d.status, d.duration_ms);
      default: return undefined;
    }
    return redraw(this);
  }

  close(status, ms) {
    this.status = status;
    this.ms = ms;
    // A lost worker leaves its tools open.
    for (const step of this.steps) if (step.kind === 'tool' && !step.data.status) step.update({ status: 'aborted' });
    this.el.classList.add('over');
    redraw(this);
  }

  draw() {
    const from = PART_STEPS * this.pager.update(Math.ceil(this.steps.length / PART_STEPS));
    arrange(this.list, this.steps.slice(from, from + PART_STEPS).map((step) => step.el));
    if (this.diffsChanged) {
      this.diffsChanged = false;
      const changes = [...this.diffs.values()].filter(Boolean).map((diff) => ({ diff }));
      const open = this.changes.querySelector('details')?.open ?? false;
      fill(this.changes, changes.length > 0 && steps.fold(h('summary.label', 'All changes of this turn'), () => h('div.tool', new Diff(changes).el), open));
    }
    fill(this.foot, steps.badge(this.status ?? 'running'), this.ms > 0 && h('span', duration(this.ms)), h('span', usage(this.usage)));
  }
}

export class Transcript {
  constructor(el, onTrim) {
    this.el = el;
    this.onTrim = onTrim;
    this.entries = []; // turns, and notices between them
    this.empty = h('div.empty', h('p', 'Nothing has happened here yet.'));
  }

  get firstID() { return this.entries.find((entry) => entry instanceof Turn)?.id; }

  apply(event) {
    const { type, data: d } = event;
    if (type === 'turn.started') {
      this.running?.close('interrupted');
      this.running = this.add(new Turn(event));
    } else if (type === 'input.rejected') {
      this.aside(event, 'warning', `Rejected: ${d.code}`, d.message);
    } else if (type === 'session.restored') {
      this.aside(event, 'plain', 'Session restored', `History: ${d.history}. Workspace: ${d.workspace}.${d.from ? ` It last ran on ${d.from}.` : ''}`);
    } else if (this.running && (!event.job || event.job === this.running.job)) {
      this.running.apply(event);
      if (type === 'turn.finished') this.running = undefined;
    } else if (type === 'turn.finished') {
      this.add(new Turn(event)).apply(event);
    } else if (type === 'turn.warning') {
      this.aside(event, 'warning', 'Warning', d.message);
    }
  }

  aside({ id }, ...words) {
    if (this.running) this.running.step('notice', id, {}, () => steps.notice(...words));
    else this.add(steps.notice(...words));
  }

  add(entry) {
    if (this.entries.push(entry) > MAX_TURNS) {
      this.entries.splice(this.entries[0] === this.running ? 1 : 0, 1);
      this.onTrim();
    }
    redraw(this);
    return entry;
  }

  draw() {
    arrange(this.el, this.entries.length ? this.entries.map((entry) => entry.el) : [this.empty]);
  }
}
