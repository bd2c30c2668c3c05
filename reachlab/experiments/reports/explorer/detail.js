const createHeading = (...children) => createElement("p", { className: "rl-heading" }, ...children);
const createText = (text) => createElement("pre", {}, text);
const createDisclosure = (title, ...children) => createElement("details", {}, createElement("summary", {}, title), ...children);

function createArgumentsTable(argumentRows) {
  const createTableRow = (tag, cells, className = "") => createElement("tr", { className }, ...cells.map((cell) => createElement(tag, {}, cell)));
  const rows = argumentRows.map(([name, expected, actual, isMatch]) =>
    createTableRow("td", [name, expected, actual || (isMatch === null ? "(not called)" : "(omitted)"), isMatch === null ? "" : isMatch ? "\u2713" : "\u2717"], isMatch === false ? "rl-bad" : ""),
  );
  return createElement("table", { ariaLabel: "Arguments" }, createTableRow("th", ["argument", "expected", "actual", ""]), ...rows);
}

function renderReply(trial, title) {
  return [
    createHeading(`${title}: `, createElement("span", { className: trial.isCorrect ? "rl-good" : "rl-bad" }, trial.outcome.replaceAll("_", " "))),
    trial.reply ? createText(trial.reply) : createNote("No reply text."),
    trial.argumentRows.length ? createArgumentsTable(trial.argumentRows) : "",
    trial.reasoning ? createDisclosure("Reasoning", createText(trial.reasoning)) : "",
  ];
}

// Each tool's description as the model read it, and the variant's other changes, marked against the baseline.
function renderDefinitions(role, label, tools, column) {
  if (!tools.length) return [createHeading(`${role}: ${label}`)];
  return tools.flatMap(({ name, description, baselineDescription }) => [
    createHeading(`${role}: ${name}`),
    createDiff(baselineDescription, description),
    ...renderChanges(column, name),
  ]);
}

const renderChanges = (column, toolName) =>
  column.changes.filter(([tool]) => tool === toolName).flatMap(([, part, before, after]) => [createNote(part), createDiff(before, after)]);

// The trial that a cell stands for: a miss, if it has one.
const getMainTrial = (trials) => trials.find((trial) => trial.isMiss) ?? trials[0];

function renderDetail(row, column, trials) {
  const request = createElement(
    "div",
    {},
    createHeading(`Case ${row.caseIndex} `, createElement("span", { className: "rl-note" }, row.location)),
    createText(row.query),
    row.conversation ? createDisclosure("Conversation", createText(row.conversation)) : "",
    ...trials.flatMap((trial, index) => renderReply(trial, `Reply${trials.length > 1 ? ` ${index + 1}` : ""} under ${column.label}`)),
  );
  const trial = getMainTrial(trials);
  if (!trial) return [request];
  const otherTools = trial.pickedTools.filter((tool) => !trial.expectedTools.includes(tool));
  const generalChanges = renderChanges(column, "");
  const expected = createElement(
    "div",
    {},
    ...renderDefinitions("Expected", trial.expected, trial.expectedTools, column),
    generalChanges.length ? createDisclosure("Other changes", ...generalChanges) : "",
  );
  if (!otherTools.length) return [request, expected];
  const missedTool = trial.expectedTools.find((tool) => !trial.pickedTools.includes(tool));
  const picked = createElement(
    "div",
    {},
    ...renderDefinitions("Picked", trial.picked, otherTools, column),
    missedTool ? createDisclosure(`Diff from ${missedTool.name}`, createDiff(missedTool.description, otherTools[0].description)) : "",
  );
  return [request, expected, picked];
}
