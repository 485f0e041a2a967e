// The demo page. The model lives in demo-worker.mjs, so the page never stalls.

const input = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const [files, message, send, stop, status, turns] = ["files", "message", "send", "stop", "status", "turns"].map(input);
const progress = /** @type {HTMLProgressElement} */ (document.getElementById("progress"));

/** @type {Worker | undefined} */
let worker;
let isLoaded = false;

/** @param {string} text @param {"idle" | "failed" | "loading" | "answering"} state */
function show(text, state) {
  const isBusy = state === "loading" || state === "answering";
  status.textContent = text;
  status.className = state;
  message.disabled = !isLoaded;
  send.disabled = isBusy || !isLoaded;
  stop.hidden = state !== "answering";
  progress.hidden = !isBusy;
  progress.removeAttribute("value");
}

/** @param {string} kind @param {string} text */
function write(kind, text) {
  if (turns.lastElementChild?.className !== kind || kind === "user")
    turns.append(Object.assign(document.createElement("p"), { className: kind }));
  turns.lastElementChild?.append(text);
  status.parentElement?.scrollIntoView({ block: "end" });
}

/** @param {MessageEvent<import("./demo-worker.mjs").News>} event */
function hear({ data }) {
  if ("share" in data) progress.value = data.share;
  else if ("kind" in data) write(data.kind, data.text);
  else if ("error" in data) show(data.error, "failed");
  else {
    isLoaded = true;
    show(data.done, "idle");
    message.focus();
  }
}

files.addEventListener("change", () => {
  if (!files.files?.length) return;
  worker?.terminate();
  isLoaded = false;
  turns.replaceChildren();
  show(`Opening ${files.files[0].name}…`, "loading");
  worker = new Worker(new URL("demo-worker.mjs", import.meta.url), { type: "module" });
  worker.onmessage = hear;
  worker.onerror = (event) => show(event.message || "The worker did not start.", "failed");
  worker.postMessage({ files: [...files.files] });
});

input("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  write("user", message.value);
  show("Answering…", "answering");
  worker?.postMessage({ question: message.value });
  message.value = "";
});

stop.addEventListener("click", () => worker?.postMessage({}));
