// Building and updating elements. Strings only ever become text nodes.

export const $ = (id) => document.getElementById(id);

// h('button.quiet', {onclick}, 'Text') makes an element. Children that are false or empty are left out.
export function h(name, ...children) {
  const [tag, ...classes] = name.split('.');
  const el = document.createElement(tag);
  if (classes.length) el.className = classes.join(' ');
  if (children[0]?.constructor === Object) Object.assign(el, children.shift());
  return fill(el, children);
}

export function fill(el, ...children) {
  el.replaceChildren(...children.flat(3).filter(Boolean));
  return el;
}

export function setText(el, text) {
  if (el.textContent !== String(text)) el.textContent = text;
}

// Shows text, or hides the element if there is none.
export function show(el, text) {
  setText(el, text || '');
  el.hidden = !text;
}

// Makes these the parent's children, moving as few as it can, so that focus and selections last.
export function arrange(parent, children) {
  const wanted = new Set(children);
  const focused = document.activeElement;
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

// Returns a function that shows a list. An item's element is made anew only when its key changes.
export function keyed(parent, make, keyOf = JSON.stringify) {
  let known = new Map();
  return (items) => {
    known = new Map(items.map((item) => [keyOf(item), known.get(keyOf(item)) ?? make(item)]));
    arrange(parent, [...known.values()]);
    return [...known.values()];
  };
}

const dirty = new Set();

// Calls view.draw() before the next frame, once however often it is asked.
export function redraw(view) {
  if (!dirty.size) requestAnimationFrame(drawAll);
  dirty.add(view);
}

function drawAll() {
  try {
    for (const view of dirty) {
      dirty.delete(view);
      view.draw();
    }
  } finally {
    if (dirty.size) requestAnimationFrame(drawAll);
  }
}

// Pager steps through the parts of something too long to have in the document at once.
export class Pager {
  constructor(view, { follow = false } = {}) {
    this.chosen = follow ? Infinity : 0;
    this.step = (label, by) => h('button.quiet', {
      type: 'button',
      onclick: () => {
        this.chosen = Math.max(0, this.at + by);
        if (follow && this.chosen >= this.parts - 1) this.chosen = Infinity;
        redraw(view);
      },
    }, label);
    this.el = h('div.pager.parts', { hidden: true });
  }

  // Returns the part to show.
  update(parts) {
    this.parts = parts;
    this.at = Math.max(0, Math.min(this.chosen, parts - 1));
    this.el.hidden = parts < 2;
    if (parts > 1) {
      if (!this.label) fill(this.el, this.step('First', -Infinity), this.step('Previous', -1), this.label = h('span'), this.step('Next', 1), this.step('Last', Infinity));
      setText(this.label, `Part ${this.at + 1} of ${parts}`);
    }
    return this.at;
  }
}
