// The fields of a question, and of an MCP server's form. Each form gives its element and its part of the reply.

import { h } from './dom.js';
import { exact, long, name } from './text.js';

export function questionsForm(questions) {
  const fields = questions.map((q, i) => {
    const own = h('input', { type: q.secret ? 'password' : 'text', autocomplete: 'off', required: true, ariaLabel: 'Your answer', placeholder: q.options ? 'Another answer' : 'Your answer' });
    const radios = (q.options ?? []).map(() => h('input', { type: 'radio', name: `question-${i}`, onchange: () => Object.assign(own, { value: '', required: false }) }));
    own.oninput = () => {
      own.required = true;
      for (const radio of radios) radio.checked = false;
    };
    return {
      el: h('fieldset', h('legend.label', name(q.header || 'Question')), long('div.prose', exact, q.question),
        radios.map((radio, n) => h('label.option', radio, h('span', exact(q.options[n].label), h('small', exact(q.options[n].description ?? ''))))), own),
      answer: () => [q.id, [q.options?.[radios.findIndex((radio) => radio.checked)]?.label ?? own.value]],
    };
  });
  return { el: fields.map((f) => f.el), reply: () => ({ answers: Object.fromEntries(fields.map((f) => f.answer())) }) };
}

function control(spec, required) {
  const many = spec.type === 'array';
  const choices = many ? spec.items ?? {} : spec;
  const values = choices.enum ?? (choices.oneOf ?? choices.anyOf)?.map((choice) => choice.const) ?? (spec.type === 'boolean' ? [true, false] : undefined);
  if (values) {
    const el = h('select', { required, multiple: many }, !many && h('option', { value: '' }), values.map((value, i) => h('option', { value: i }, name(String(value)).textContent)));
    const chosen = () => [...el.selectedOptions].filter((option) => option.value).map((option) => values[option.value]);
    return { el, value: () => (many ? chosen() : chosen()[0]) };
  }
  const numeric = spec.type === 'number' || spec.type === 'integer';
  const el = h('input', { required, autocomplete: 'off' });
  if (numeric) Object.assign(el, { type: 'number', step: spec.type === 'integer' ? 1 : 'any', min: spec.minimum ?? '', max: spec.maximum ?? '' });
  return { el, value: () => (el.value === '' ? undefined : numeric ? el.valueAsNumber : el.value) };
}

export function schemaForm(schema) {
  const fields = Object.entries(schema.properties ?? {}).map(([key, spec]) => ({ key, spec, ...control(spec, Boolean(schema.required?.includes(key))) }));
  return {
    el: fields.map(({ key, spec, el }) => h('label.field', h('span.label', name(key)), h('small', exact([spec.title, spec.description].filter(Boolean).join(': '))), el)),
    reply: () => ({ content: Object.fromEntries(fields.map((f) => [f.key, f.value()])) }),
  };
}
