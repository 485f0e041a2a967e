// What the page uses of the scripts that index.html loads.

interface MarkdownToken {
  type: string;
  tag: string;
  nesting: -1 | 0 | 1;
  level: number;
  map: [number, number] | null;
  content: string;
  info: string;
  markup: string;
  attrs: [string, string][] | null;
  children: MarkdownToken[] | null;
  attrGet(name: string): string | null;
}

interface MarkdownEnvironment {
  references?: object;
  /** The references as text, to tell when they change. */
  links?: string;
  inCell?: boolean;
}

interface MarkdownState {
  src: string;
  env: MarkdownEnvironment;
  push(type: string, tag: string, nesting: -1 | 0 | 1): MarkdownToken;
}

interface MarkdownInlineState extends MarkdownState {
  pos: number;
  posMax: number;
  scanDelims(start: number, canSplitWord: boolean): { can_open: boolean; can_close: boolean; length: number };
}

interface MarkdownBlockState extends MarkdownState {
  line: number;
  blkIndent: number;
  bMarks: number[];
  eMarks: number[];
  tShift: number[];
  sCount: number[];
}

interface MarkdownRuler<Rule> {
  before(other: string, name: string, rule: Rule, options?: { alt: string[] }): void;
}

declare function markdownit(options: object): {
  block: { ruler: MarkdownRuler<(state: MarkdownBlockState, line: number, end: number, silent: boolean) => boolean> };
  inline: {
    ruler: MarkdownRuler<(state: MarkdownInlineState, silent: boolean) => boolean>;
    State: { prototype: MarkdownInlineState };
  };
  helpers: { parseLinkDestination(text: string, start: number, end: number): object };
  linkify: { set(options: object): void };
  validateLink(url: string): boolean;
  disable(rules: string[]): void;
  parse(text: string, environment: MarkdownEnvironment): MarkdownToken[];
  parseInline(text: string, environment: MarkdownEnvironment): MarkdownToken[];
};

declare const katex: { render(tex: string, into: HTMLElement, options: object): void };

declare const hljs: {
  configure(options: object): void;
  getLanguage(name: string): object | undefined;
  highlight(language: string, code: string, ignoreIllegals: boolean, state?: object): { value: string; top?: object };
};
