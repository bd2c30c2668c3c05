// Parse a label as in a cases file: `a;b` is two calls, `a|b` is either tool, and `none` is no call.
function parseLabel(text, toolNames) {
  if (text === "none") return [];
  if (toolNames.includes(text)) return [text];
  const labels = text.split(";").map((label) => label.split("|").map((name) => name.trim()));
  const isValid = (name, alternatives) => toolNames.includes(name) || (name === "none" && labels.length === 1 && alternatives.length > 1);
  for (const alternatives of labels) {
    const unknownName = alternatives.find((name) => !isValid(name, alternatives));
    if (unknownName !== undefined) throw new RangeError(`"${unknownName}" is not a tool. Enter a tool, none, a|b for either, or a;b for both.`);
  }
  return labels.map((alternatives) => alternatives.join("|"));
}

const formatLabel = (labels) => labels.toSorted().join(";") || "none";

function formatCorrectedRecord(fields, labels) {
  const parsedLabels = JSON.parse(fields.expected);
  const oldLabels = Array.isArray(parsedLabels) ? parsedLabels : parsedLabels.split(";");
  const { arguments: oldArguments, ...otherFields } = fields;
  // JSON.rawJSON keeps the digits of an integer beyond 2^53.
  const parsedArguments = JSON.parse(oldArguments ?? "null", (_, value, context) => (typeof value === "number" ? JSON.rawJSON(context.source) : value));
  const argumentLists = Map.groupBy([parsedArguments].flat(), (_, index) => oldLabels[index]);
  const keptArguments = labels.map((label) => argumentLists.get(label)?.shift() ?? null);
  return { ...otherFields, expected: JSON.stringify(labels), ...(keptArguments.some(Boolean) && { arguments: JSON.stringify(keptArguments) }) };
}

// Without a kernel, the browser writes the displayed cases as JSON Lines.
function downloadCases(payload, corrections, path) {
  const lines = payload.cases.map(([caseIndex, query], rowIndex) => {
    let fields = Object.fromEntries(payload.records[rowIndex].map((index) => payload.fields[index]));
    if (!fields.query && !fields.messages) fields = { query: JSON.stringify(payload.texts[query]), ...fields };
    if (corrections.has(caseIndex)) fields = formatCorrectedRecord(fields, corrections.get(caseIndex));
    return `{${Object.entries(fields).map(([name, json]) => `"${name}": ${json}`).join(", ")}}\n`;
  });
  const download = `${path.replace(/\.\w*$/, "")}${payload.omittedCount ? "_working_set" : ""}.jsonl`;
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  createElement("a", { href, download }).click();
  URL.revokeObjectURL(href);
  const omission = ` It omits the ${formatNumber(payload.omittedCount)} held-out cases. To save those too, run %load_ext reachlab and display the comparison again.`;
  return `Downloaded ${formatCount(lines.length, "case")} as ${download}.${payload.omittedCount ? omission : ""}`;
}

// Corrections outlive a page reload, unless the page has no storage, as in a sandboxed frame.
function accessStorage(accessItems) {
  try {
    return accessItems(sessionStorage);
  } catch {
    return null;
  }
}

// `saveCases(corrections, path)` resolves to a sentence for the user, or rejects with the cause.
function createLabelEditor({ saveCases, defaultPath, onChange }) {
  let corrections = new Map();
  let storageKey, row, listedNames;
  const toolList = createElement("datalist", { id: `rl-tools-${Math.random()}` });
  const labelInput = createElement("input", { ariaLabel: "Correct label", spellcheck: false, size: 30 });
  labelInput.setAttribute("list", toolList.id);
  const pathInput = createElement("input", { ariaLabel: "Cases file", value: defaultPath, spellcheck: false });
  const status = createElement("span", { role: "status" });
  const setStatus = (textContent, className = "rl-note") => Object.assign(status, { textContent, className });

  function applyLabel() {
    const text = labelInput.value.trim();
    try {
      const labels = text && parseLabel(text, row.toolNames);
      if (!text || formatLabel(labels) === row.expected) corrections.delete(row.caseIndex);
      else corrections.set(row.caseIndex, labels);
    } catch (error) {
      setStatus(error.message, "rl-bad");
      return false;
    }
    accessStorage((storage) => storage.setItem(storageKey, JSON.stringify([...corrections])));
    updateControls();
    setStatus(corrections.size ? "Not saved yet. The scores use the old labels." : "");
    onChange();
    return true;
  }

  async function saveFile() {
    if (saveButton.ariaDisabled || (labelInput.value.trim() && !applyLabel())) return;
    saveButton.ariaDisabled = "true";
    setStatus("Queued until the kernel is free\u2026");
    try {
      setStatus(await saveCases(corrections, pathInput.value));
    } catch (error) {
      setStatus(error.message, "rl-bad");
    }
    saveButton.ariaDisabled = null;
  }

  function updateControls() {
    pathInput.hidden = saveButton.hidden = !corrections.size;
    saveButton.textContent = `Save ${formatCount(corrections.size, "correction")}`;
  }

  const saveButton = createActionButton("", saveFile, "rl-primary");
  runOnEnter(labelInput, applyLabel);
  runOnEnter(pathInput, saveFile);
  labelInput.onfocus = () => {
    if (listedNames !== row.toolNames) toolList.replaceChildren(...[...row.toolNames, "none"].map((name) => new Option(name)));
    listedNames = row.toolNames;
  };
  const labelControls = createRow("Wrong label?", labelInput, toolList, createActionButton("Set label", applyLabel));

  return {
    element: createRow(labelControls, pathInput, saveButton, status),
    getLabel: ({ caseIndex, expected }) =>
      corrections.has(caseIndex)
        ? [createElement("del", {}, expected), " ", createElement("ins", {}, formatLabel(corrections.get(caseIndex)))]
        : wrapName(expected),
    setCases(casesKey) {
      if (storageKey === `reachlab-labels-${casesKey}`) return;
      storageKey = `reachlab-labels-${casesKey}`;
      corrections = new Map(JSON.parse(accessStorage((storage) => storage.getItem(storageKey))));
      updateControls();
    },
    setRow(newRow) {
      labelControls.hidden = !newRow;
      if (newRow && (newRow.caseIndex !== row?.caseIndex || newRow.expected !== row.expected)) {
        labelInput.value = corrections.has(newRow.caseIndex) ? formatLabel(corrections.get(newRow.caseIndex)) : "";
        labelInput.placeholder = newRow.expected;
      }
      row = newRow ?? row;
    },
  };
}
