// A page that is not cross-origin isolated hides this name, yet one thread may use a shared memory. So one module serves all.
var SharedArrayBuffer =
  globalThis.SharedArrayBuffer ?? new WebAssembly.Memory({ shared: true, initial: 0, maximum: 0 }).buffer.constructor;
