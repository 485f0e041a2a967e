// A conversation is a tree. Its list of messages is the path that is shown. Where the path forks, the message has the
// other versions: each is a list that would take the place of that message and all that follows it.

/** @typedef {import("./format.js").Message} Message */

/**
 * Every version of `messages` from `index` on, oldest first.
 * @param {Message[]} messages
 * @param {number} index
 * @returns {Message[][]}
 */
function versionsAt(messages, index) {
  const [first, ...rest] = messages.slice(index);
  if (!first) return [];
  const { versions, ...plain } = first;
  return [...(versions?.earlier ?? []), [plain, ...rest], ...(versions?.later ?? [])];
}

/**
 * Returns `messages` with a new version from `index` on. What was there becomes an earlier one.
 * @param {Message[]} messages
 * @param {number} index
 * @param {Message[]} added Its first message is changed.
 */
export function addVersion(messages, index, added) {
  const earlier = versionsAt(messages, index);
  if (earlier.length) added[0].versions = { earlier, later: [] };
  return [...messages.slice(0, index), ...added];
}

/**
 * Returns `messages` with another of its versions shown from `index` on.
 * @param {Message[]} messages
 * @param {number} index
 * @param {number} chosen Counts from 0.
 */
export function showVersion(messages, index, chosen) {
  const all = versionsAt(messages, index);
  const [first, ...rest] = all[chosen];
  const versions = { earlier: all.slice(0, chosen), later: all.slice(chosen + 1) };
  return [...messages.slice(0, index), { ...first, versions }, ...rest];
}

/**
 * Finds a message in any version, and prefers those that are shown. Returns a path through it, and its place there.
 * @param {Message[]} messages
 * @param {(message: Message) => boolean} isWanted
 * @returns {{messages: Message[], index: number} | null}
 */
export function findMessage(messages, isWanted) {
  const index = messages.findIndex(isWanted);
  if (index >= 0) return { messages, index };
  for (const [fork, { versions }] of messages.entries()) {
    if (!versions) continue;
    for (const [chosen, version] of versionsAt(messages, fork).entries()) {
      const found = chosen === versions.earlier.length ? null : findMessage(version, isWanted);
      if (!found) continue;
      const path = showVersion(messages, fork, chosen).slice(0, fork + 1);
      return { messages: [...path, ...found.messages.slice(1)], index: fork + found.index };
    }
  }
  return null;
}
