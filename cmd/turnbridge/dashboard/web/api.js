// Talking to the dashboard's server.

// Moves the link's token out of the address bar and the tab's history. Unlike
// a cookie, sessionStorage is not shared with the other ports of this machine.
export function takeToken(resume = '') {
  const token = new URLSearchParams(location.hash.slice(1)).get('token');
  if (token === null) return;
  sessionStorage.setItem('token', token.replace(/\W/g, ''));
  history.replaceState(null, '', `/${resume}`);
}

async function call(path, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem('token')}` };
  const response = await fetch(`/api/${path}`, { ...options, headers }).catch(() => {
    throw Object.assign(new Error('The dashboard does not answer. Is “turnbridge dashboard” still running?'), { general: true });
  });
  if (response.ok) return response;
  const { status } = response;
  const text = (await response.text()).trim();
  const message = {
    401: 'Open the link that “turnbridge dashboard” printed. Each run prints a new one.',
    403: `The dashboard’s NATS user may not do this. ${text}`,
  }[status] ?? text;
  throw Object.assign(new Error(message), { status, general: status === 401 });
}

export const get = async (path, query, signal) => (await call(`${path}?${new URLSearchParams(query)}`, { signal })).json();

export const send = async (action, session, body) => (await call(`${action}/${encodeURIComponent(session)}`, { method: 'POST', body: JSON.stringify(body) })).json();

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Runs a task again and again until the signal aborts. Returns a function that brings the next run forward.
export function poll(task, every, signal) {
  let wake = () => {};
  (async () => {
    while (!signal?.aborted) {
      const woken = new Promise((resolve) => { wake = resolve; });
      await task().catch(reportError);
      await Promise.race([woken, sleep(document.hidden ? 4 * every : every)]);
      await sleep(30);
    }
  })();
  return () => wake();
}

// Repeats an attempt until it returns true or the signal aborts. A hidden tab waits.
export async function persist(attempt, signal, onProblem) {
  while (!signal.aborted) {
    try {
      if (!document.hidden && await attempt()) return;
    } catch (error) {
      // The page as a whole already says when the server is gone.
      if (!signal.aborted) onProblem(error.general ? '' : error.message);
      if (error.status === 400) return;
    }
    await sleep(500);
  }
}

const SILENCE = 20_000;

// Passes on each event of a page of turns once, however often the connection breaks.
// A hidden tab lets go of its connection: a browser has only six for each server.
export function follow(session, { after, until = '' }, signal, onEvent, onProblem) {
  return persist(async () => {
    const connection = new AbortController();
    const drop = () => connection.abort();
    document.addEventListener('visibilitychange', drop, { signal: connection.signal });
    let watchdog = setTimeout(drop, SILENCE);
    try {
      const response = await call(`events?${new URLSearchParams({ session, after, until })}`, { signal: AbortSignal.any([signal, connection.signal]) });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = ''; ;) {
        const { value, done } = await reader.read().catch(() => ({ done: true }));
        if (done || signal.aborted) return false;
        clearTimeout(watchdog);
        watchdog = setTimeout(drop, SILENCE);
        const lines = value.split('\n');
        lines[0] = rest + lines[0];
        rest = lines.pop();
        for (const line of lines.map((text) => JSON.parse(text))) {
          if (line.error) throw new Error(line.error);
          onProblem('');
          if (line.end) return true;
          if (!line.type) continue;
          after = line.cursor;
          onEvent(line);
        }
      }
    } finally {
      clearTimeout(watchdog);
      drop();
    }
  }, signal, onProblem);
}
