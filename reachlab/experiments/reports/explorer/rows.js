// Decode the payload that payload.py builds, and filter and sort its rows.
function decodePayload(payload) {
  const { texts } = payload;
  const definitions = payload.definitions.map(([name, description, baseline]) => ({
    name: texts[name],
    description: texts[description],
    baselineDescription: texts[baseline],
  }));
  const trials = payload.trials.map(([outcome, expected, picked, reply, reasoning, expectedTools, pickedTools, argumentRows]) => ({
    outcome: texts[outcome],
    isCorrect: texts[outcome] === "correct",
    isMiss: texts[outcome] !== "correct" && texts[outcome] !== "provider_error",
    expected: texts[expected],
    picked: texts[picked],
    confusionKey: `${texts[expected]}\0${texts[picked]}`,
    reply: texts[reply],
    reasoning: texts[reasoning],
    expectedTools: expectedTools.map((index) => definitions[index]),
    pickedTools: pickedTools.map((index) => definitions[index]),
    argumentRows: argumentRows.map((row) => [...row.slice(0, 3).map((index) => texts[index]), row[3]]),
  }));
  const rows = payload.cases.map(([caseIndex, query, expected, location, conversation, catalog], index) => ({
    index,
    caseIndex,
    query: texts[query],
    expected: texts[expected],
    location: texts[location],
    conversation: texts[conversation],
    toolNames: payload.catalogs[catalog],
    cells: payload.columns.map((column) => column.cells[index].map((trialIndex) => trials[trialIndex])),
  }));
  const columns = payload.columns.map(({ label, changes }) => ({
    label,
    changes: changes.map((change) => change.map((index) => texts[index])),
  }));
  const createScope = (label, columnIndexes, scopes) => ({
    label,
    columnIndexes,
    fixed: new Set(scopes.flatMap((scope) => scope.fixed)),
    broken: new Set(scopes.flatMap((scope) => scope.broken)),
  });
  const scopes = payload.scopes.map((scope) => createScope(scope.label, [scope.column], [scope]));
  if (scopes.length > 1) scopes.push(createScope("All variants", [...columns.keys()], payload.scopes));
  const toolNames = [...new Set(definitions.map((definition) => definition.name))].sort();
  return { rows, columns, scopes, toolNames };
}

const hasTrial = (row, scope, predicate) => scope.columnIndexes.some((index) => row.cells[index].some(predicate));
const countMisses = (trials) => trials.reduce((count, trial) => count + trial.isMiss, 0);

const STATUS_FILTERS = {
  All: () => true,
  Failing: (row, scope) => hasTrial(row, scope, (trial) => trial.isMiss),
  Broken: (row, scope) => scope.broken.has(row.index),
  Fixed: (row, scope) => scope.fixed.has(row.index),
};

function searchRows(rows, scope, toolName, searchText) {
  const words = searchText.toLowerCase().split(/\s+/).filter(Boolean);
  const isTool = (tool) => tool.name === toolName;
  const involvesTool = (trial) => trial.expectedTools.some(isTool) || trial.pickedTools.some(isTool);
  const containsWords = (row) => {
    row.searchText ??= [row.query, row.expected, ...row.cells.flat().map((trial) => trial.reply)].join("\n").toLowerCase();
    return words.every((word) => row.searchText.includes(word));
  };
  return rows.filter((row) => (!toolName || hasTrial(row, scope, involvesTool)) && (!words.length || containsWords(row)));
}

// Count the misses in `rows` by expected and picked tools, the most frequent first.
function rankConfusions(rows, scope) {
  const confusions = new Map();
  for (const row of rows) {
    for (const columnIndex of scope.columnIndexes) {
      for (const trial of row.cells[columnIndex]) {
        if (!trial.isMiss) continue;
        if (!confusions.has(trial.confusionKey)) confusions.set(trial.confusionKey, { trial, count: 0 });
        confusions.get(trial.confusionKey).count++;
      }
    }
  }
  return [...confusions.values()].sort((a, b) => b.count - a.count || (a.trial.confusionKey < b.trial.confusionKey ? -1 : 1));
}

// `sort.key` is a field of a row or a column's index. Without it, broken and then failing cases come first.
function sortRows(rows, scope, sort) {
  const getSortValue = (row) => {
    if (typeof sort.key === "number") return -countMisses(row.cells[sort.key]);
    if (sort.key) return sort.key === "caseIndex" ? row.caseIndex : row[sort.key].toLowerCase();
    if (scope.broken.has(row.index)) return -Infinity;
    const missCount = scope.columnIndexes.reduce((count, index) => count + countMisses(row.cells[index]), 0);
    return -missCount - scope.fixed.has(row.index) / 2;
  };
  const direction = sort.isDescending ? -1 : 1;
  return rows
    .map((row) => [getSortValue(row), row])
    .sort(([a], [b]) => direction * (a < b ? -1 : a > b ? 1 : 0))
    .map(([, row]) => row);
}
