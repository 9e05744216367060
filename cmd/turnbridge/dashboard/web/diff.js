// Coloured diffs.

import { Pager, fill, h, redraw } from './dom.js';
import { exact, name, partEnd } from './text.js';

const PART_ROWS = 200;
const PART_CHARS = 20_000;
const ROW_CHARS = 2000;
const SIGNS = { add: '+', delete: '-' };
const KINDS = { '+': 'added', '-': 'removed', ' ': 'same' };

// Yields a diff's rows. With a sign, the text is a file's content.
function* rowsOf(diff, sign) {
  let inHunk = false;
  let number = 1;
  for (const raw of diff ? diff.replace(/\n$/, '').split('\n') : []) {
    const line = sign + raw;
    const hunk = /^@@ -\d+(?:,\d+)? \+(\d+)/.exec(line);
    if (hunk) [inHunk, number] = [true, Number(hunk[1])];
    else if (line.startsWith('diff ')) inHunk = false;
    const header = !sign && !inHunk && /^(\+\+\+|---) /.test(line);
    const kind = (!header && KINDS[line[0]]) || 'note';
    const text = kind === 'note' ? line : line.slice(1);
    const row = { kind, sign: kind === 'note' ? '' : line[0], number: kind === 'added' || kind === 'same' ? number++ : '' };
    let from = 0;
    do yield { ...(from ? { kind, sign: '', number: '' } : row), text: text.slice(from, from = partEnd(text, from, ROW_CHARS)) };
    while (from < text.length);
  }
}

const fileRow = (change) => h('div.file', h('span.chip', name(change.kind)), name(change.path), change.move_to && [' → ', name(change.move_to)]);
const lineRow = (row) => h(`div.row.${row.kind}`, h('span.number', String(row.number)), h('span.sign', row.sign), h('span.exact', exact(row.text)));

// Changes to any number of files, of which one part at a time is in the document.
export class Diff {
  constructor(changes) {
    this.parts = [[]];
    const count = { '+': 0, '-': 0 };
    let chars = 0;
    const add = (row) => {
      if (this.parts.at(-1).length === PART_ROWS || chars > PART_CHARS) {
        this.parts.push([]);
        chars = 0;
      }
      this.parts.at(-1).push(row);
      chars += row.text?.length ?? 0;
      if (row.sign in count) count[row.sign]++;
    };
    for (const change of changes) {
      if (change.path !== undefined) add({ change });
      for (const row of rowsOf(change.diff, SIGNS[change.kind] ?? '')) add(row);
    }
    this.stat = h('span.stat', h('span.plus', `+${count['+']}`), h('span.minus', `−${count['-']}`));
    this.pager = new Pager(this);
    this.body = h('div');
    this.el = h('div.diff', this.body, this.pager.el);
    redraw(this);
  }

  draw() {
    fill(this.body, this.parts[this.pager.update(this.parts.length)].map((row) => (row.change ? fileRow(row.change) : lineRow(row))));
  }
}
