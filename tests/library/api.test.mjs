// test_node.py runs this, and names the package and two models.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import test from "node:test";
import { gzipSync } from "node:zlib";

const { PACKAGE, SCRIPTED, RANDOM } = process.env;
const { load } = await import(PACKAGE);
const [scripted, random] = [await load(SCRIPTED), await load(RANDOM, { threads: 2 })];
const ask = (content, fields) => ({ messages: [{ role: "user", content }], ignore_eos: true, ...fields });

async function joined(chat) {
  const kinds = {};
  for await (const { kind, text } of chat) kinds[kind] = (kinds[kind] ?? "") + text;
  return kinds;
}

test("parts, then the reply", async () => {
  const tools = [{ type: "function", function: { name: "weather" } }];
  const chat = scripted.chat(ask("cue:calls;", { tools, ignore_eos: false }));
  const parts = await joined(chat);
  assert.equal(parts.call, "weatherweather");
  assert.match(parts.arguments, /Zürich/);
  assert.equal((await chat.reply()).choices[0].finish_reason, "tool_calls");
});

test("every kind of source, with progress", async () => {
  const bytes = readFileSync(SCRIPTED);
  const server = createServer((request, response) => {
    const body = request.url === "/zipped" ? gzipSync(bytes) : bytes;
    if (body !== bytes) response.setHeader("Content-Encoding", "gzip");
    response.writeHead(request.url === "/absent" ? 404 : 200, { "Content-Length": body.length }).end(body);
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const address = `http://127.0.0.1:${server.unref().address().port}`;
  for (const source of [bytes, new Blob([bytes]), new URL(`file://${SCRIPTED}`), `${address}/a`, `${address}/zipped`]) {
    const heard = [];
    const model = await load(source, { threads: 1, onProgress: (...news) => heard.push(news) });
    assert.deepEqual(heard.at(-1), [bytes.length, bytes.length]);
    assert.deepEqual(await joined(model.chat("Hi")), { text: "Hello, world!" });
    model.close();
  }
  await assert.rejects(load(`${address}/absent`), /status 404/);
  await assert.rejects(load(bytes.subarray(0, 9000)), /cut short/);
  await assert.rejects(load(bytes, { contxt: 1 }), /no option/);
  server.closeAllConnections();
});

test("chats at once get the answers that they would alone", async () => {
  const answer = (seed) => joined(random.chat(ask(`question ${seed}`, { seed, max_tokens: 30 })));
  const alone = [await answer(1), await answer(2), await answer(3)];
  assert.deepEqual(await Promise.all([1, 2, 3].map(answer)), alone);
});

test("a break, a signal or close() ends an endless answer", async () => {
  const model = await load(RANDOM, { threads: 2, parallel: 1 });
  const heard = [];
  const left = model.chat(ask("x".repeat(200)), { onProgress: (tokens) => heard.push(tokens) });
  for await (const _ of left) break;
  assert.deepEqual(heard.filter(Boolean).slice(0, 2), [64, 128]);
  assert.equal((await left.reply()).choices[0].finish_reason, null);
  await assert.rejects(model.chat(ask("b"), { signal: AbortSignal.timeout(50) }).reply(), { name: "TimeoutError" });
  assert.equal((await model.chat(ask("c", { max_tokens: 2 })).reply()).usage.completion_tokens, 2);
  setTimeout(() => model.close(), 50);
  await assert.rejects(model.chat(ask("d")).reply(), /the model is closed/);
});

test("a bad request is an error, and the model goes on", async () => {
  await assert.rejects(random.chat({ messages: 7 }).reply(), /messages/);
  await assert.rejects(random.chat(ask("a", { grammar: `root ::= ${"(".repeat(50000)}` })).reply(), /grammar/);
  assert.throws(() => random.logits([1e6]), /token/);
  assert.throws(() => random.embed(["a"]), /chat model/);
  assert.equal(random.logits([1]).length, random.vocabularySize);
});
