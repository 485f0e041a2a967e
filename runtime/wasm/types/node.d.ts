// Node's own types come only from the npm registry, which the checks do without.
// biome-ignore-all lint/suspicious/noExplicitAny: they are unchecked
declare module "node:*";
declare var process: any;
