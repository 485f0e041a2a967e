// serve.mjs [PORT]: serves the demo page to this machine, with the two headers that allow threads.
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";

/** @type {Record<string, string>} */
const TYPES = { html: "text/html; charset=utf-8", mjs: "text/javascript", wasm: "application/wasm" };
const folder = new URL(".", import.meta.url);

const server = createServer((/** @type {{ url: string }} */ request, /** @type {any} */ response) => {
  const name = request.url.split("?")[0].slice(1) || "index.html";
  const type = TYPES[name.split(".").at(-1) ?? ""];
  if (!type || !readdirSync(folder).includes(name)) return response.writeHead(404).end();
  const isolation = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };
  response.writeHead(200, { "Content-Type": type, ...isolation }).end(readFileSync(new URL(name, folder)));
});
server.on("error", (/** @type {Error} */ error) => {
  console.error(`error: ${error.message}; give another port`);
  process.exit(1);
});
server.listen(Number(process.argv[2] ?? 8000), "127.0.0.1", () =>
  console.log(`http://127.0.0.1:${server.address().port}/`),
);
