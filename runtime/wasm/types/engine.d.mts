// What Emscripten writes: the functions of inference-x.h, and some of its own.
type Call = (...values: number[]) => number;
type Thread = Worker & { unref?: () => void };

export interface Engine extends Record<`_${string}`, Call> {
  wasmMemory: WebAssembly.Memory;
  addFunction(callback: (...values: number[]) => unknown, signature: string): number;
  FS: { mkdirTree(path: string): void; create(path: string): { usedBytes: number; stream_ops: object } };
  PThread: { runningWorkers: Thread[]; unusedWorkers: Thread[]; terminateAllThreads(): void };
}

export default function createEngine(options: { helpers: number }): Promise<Engine>;
