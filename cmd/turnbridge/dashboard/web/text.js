// Showing text that comes from a model, a command or another user.

import { Pager, fill, h, redraw } from './dom.js';

// What moves the cursor or reorders text. Prose keeps the joiners that emoji and some scripts need.
const DRIVES = /((?:(?![\n\t])[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}])+)/u;
// That, and whatever is invisible or passes for a plain space.
const HIDES = /((?:(?![\n\t ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;
const HIDES_OR_BREAKS = /((?:(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;
const COLOURS = /\x1b\[[0-9;]*m/g;

const codeOf = (char) => `U+${char.codePointAt(0).toString(16).toUpperCase().padStart(4, '0')}`;

function reveal(text, pattern) {
  const out = new DocumentFragment();
  text.split(pattern).forEach((piece, i) => out.append(i % 2 ? h('mark', [...piece].map(codeOf).join(' ')) : piece));
  return out;
}

export const prose = (text) => reveal(text.replaceAll('\r\n', '\n'), DRIVES);
export const exact = (text) => reveal(text, HIDES);
export const output = (text) => h('span', prose(text.replace(COLOURS, '')));
// Exact text on one line, for names and paths.
export const name = (text = '') => h('span.exact', reveal(text, HIDES_OR_BREAKS));
export const clip = (text, length) => (text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text);

// Code, bold and headings are set off. Links and images stay as they were written.
export function markdown(text) {
  const inline = (block) => block.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*|^#{1,4} .+$)/m).map((piece, i) => {
    if (i % 2 === 0) return prose(piece);
    if (piece[0] === '`') return h('code', prose(piece.slice(1, -1)));
    return h('strong', prose(piece[0] === '#' ? piece.replace(/^#+ /, '') : piece.slice(2, -2)));
  });
  return text.split(/^```[\w+-]*(?:\r?\n|$)/m).map((block, i) => (i % 2 ? h('pre', prose(block)) : inline(block)));
}

const PART_CHARS = 12_000;
const PART_LINES = 300;
const STREAMED_PARTS = 1000;

// Returns where the part that starts at from ends: after a line if it can, and never inside a character.
export function partEnd(text, from, chars = PART_CHARS) {
  const window = text.slice(from, from + chars);
  let end = 0;
  for (let lines = 0, at; (at = window.indexOf('\n', end)) >= 0;) {
    end = at + 1;
    if (++lines === PART_LINES) return from + end;
  }
  if (from + chars >= text.length) return text.length;
  return from + (end || (text.codePointAt(from + chars - 1) > 0xffff ? chars - 1 : chars));
}

// Text of any length, of which one part at a time is in the document.
export class LongText {
  constructor(tag, render, text = '', options = {}) {
    this.render = render;
    this.pager = new Pager(this, options);
    this.body = h(tag);
    this.set(text);
  }

  // Nothing is drawn until somebody wants to show it.
  get el() {
    if (!this.node) {
      this.node = h('div.long', this.body, this.pager.el);
      this.draw();
    }
    return this.node;
  }

  set(text) {
    this.parts = [''];
    this.#add(text);
  }

  append(text) {
    this.#add(text);
    // An endless stream loses its middle.
    if (this.parts.length > STREAMED_PARTS) this.parts.splice(1, STREAMED_PARTS / 2, '[Part of this very long text is left out here.]');
  }

  #add(more) {
    const text = this.parts.pop() + more;
    let from = 0;
    do this.parts.push(text.slice(from, from = partEnd(text, from)));
    while (from < text.length);
    if (this.node) redraw(this);
  }

  get empty() { return !this.parts[0]; }

  draw() {
    const part = this.parts[this.pager.update(this.parts.length)];
    this.node.hidden = this.empty;
    if (part !== this.drawn) fill(this.body, this.render(this.drawn = part));
  }
}

export const long = (tag, render, text) => text && new LongText(tag, render, text).el;
