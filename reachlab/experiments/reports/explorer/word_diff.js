// In scripts without spaces, each character is one word.
const WORD_PATTERN = /(?:(?:(?![\u2e80-\ud7af])[\p{L}\p{N}_])+|.)\s*/gsu;
const MAX_DIFF_CELLS = 4_000_000;

// Return `after` as nodes, with the words removed from `before` in del elements and added words in ins elements.
function renderWordDiff(before, after) {
  if (before === after) return [after];
  const [oldWords, newWords] = [before, after].map((text) => text.match(WORD_PATTERN) ?? []);
  const [oldKeys, newKeys] = [oldWords, newWords].map((words) => words.map((word) => word.trim()));
  const width = newWords.length + 1;
  if (oldWords.length * width > MAX_DIFF_CELLS) return [createElement("del", {}, before), createElement("ins", {}, after)];
  // The length of the longest common subsequence of each pair of suffixes.
  const lengths = new Uint16Array((oldWords.length + 1) * width);
  for (let oldIndex = oldWords.length - 1; oldIndex >= 0; oldIndex--) {
    for (let newIndex = newWords.length - 1; newIndex >= 0; newIndex--) {
      const cell = oldIndex * width + newIndex;
      const isEqual = oldKeys[oldIndex] === newKeys[newIndex];
      lengths[cell] = isEqual ? lengths[cell + width + 1] + 1 : Math.max(lengths[cell + width], lengths[cell + 1]);
    }
  }
  const segments = [];
  const appendWord = (tag, word) => (segments.at(-1)?.tag === tag ? (segments.at(-1).text += word) : segments.push({ tag, text: word }));
  for (let oldIndex = 0, newIndex = 0; oldIndex < oldWords.length || newIndex < newWords.length; ) {
    const cell = oldIndex * width + newIndex;
    if (oldKeys[oldIndex] === newKeys[newIndex]) {
      appendWord("span", newWords[newIndex++]);
      oldIndex++;
    } else if (newIndex === newWords.length || (oldIndex < oldWords.length && lengths[cell + width] >= lengths[cell + 1])) {
      appendWord("del", oldWords[oldIndex++]);
    } else appendWord("ins", newWords[newIndex++]);
  }
  return segments.map(({ tag, text }) => createElement(tag, {}, text));
}

const createDiff = (before, after) => createElement("p", { className: "rl-text" }, ...renderWordDiff(before, after));
