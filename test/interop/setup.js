const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

const root = path.join(__dirname, '..', '..');

// startServer runs the payment-server on PATH until the test ends, and returns its address.
function startServer(t, ...flags) {
  const data = fs.mkdtempSync(path.join(os.tmpdir(), 'payment-data-'));
  const server = spawn('payment-server', ['-addr', '127.0.0.1:0', '-data', data, ...flags], {
    env: { ...process.env, PAYMENT_API_KEYS: '' },
    stdio: ['ignore', 'ignore', 'pipe'],
    timeout: 60_000,
  });
  const closed = once(server, 'close');
  t.after(async () => {
    server.kill('SIGKILL');
    await closed.finally(() => fs.rmSync(data, { recursive: true }));
  });
  return new Promise((resolve, reject) => {
    let log = '';
    server.stderr.on('data', (text) => {
      log += text;
      const listening = log.match(/msg=listening addr=(\S+)\s/);
      if (listening) resolve(listening[1]);
    });
    closed.then(() => reject(new Error(`the server ended before it listened: ${log}`)), reject);
  });
}

// printed returns the fenced block of a page that begins with start.
function printed(page, language, start) {
  const blocks = fs.readFileSync(path.join(root, page), 'utf8').matchAll(/^```(\w+)\n(.*?)^```/gms);
  const block = [...blocks].find(([, tag, text]) => tag === language && text.startsWith(start));
  if (!block) throw new Error(`${page} has no ${language} block that begins with ${start}`);
  return block[2];
}

module.exports = { printed, root, startServer };
