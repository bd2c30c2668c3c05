// The workbench: the explorer, whose scripts precede this file, with editors. Python escapes the diffs.
const EDIT_DEBOUNCE_MS = 150;
const FLUSH_TIMEOUT_MS = 1500;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Send edits and actions in order. The kernel acknowledges each message in the `draft` trait.
function createKernelClient(model) {
  const unsentEdits = new Map();
  const pendingMessages = [];
  let debounceTimer;

  function sendAction(action, fields) {
    clearTimeout(debounceTimer);
    const message = { id: Math.random(), action, edits: [...unsentEdits.values()], ...fields };
    unsentEdits.clear();
    model.send(message);
    return new Promise((resolve) => pendingMessages.push({ ...message, resolve }));
  }

  return {
    sendAction,
    queueEdit(draftText, onReply) {
      unsentEdits.set(getTextKey(draftText), draftText);
      clearTimeout(debounceTimer);
      debounceTimer = setTimeout(() => sendAction("edit").then(onReply), EDIT_DEBOUNCE_MS);
    },
    acknowledgeMessages(reply) {
      const acknowledgedCount = pendingMessages.findIndex((message) => message.id === reply.id) + 1;
      for (const message of pendingMessages.splice(0, acknowledgedCount)) message.resolve(reply);
    },
    listPendingEdits: () => [...pendingMessages.flatMap((message) => message.edits), ...unsentEdits.values()],
  };
}

function render({ model, el }) {
  const client = createKernelClient(model);
  const verdict = createElement("p", { className: "rl-lead" });
  const changeSummary = createRow();
  const warnings = createElement("div", { className: "rl-warn" });
  const runStatus = createElement("span", { role: "status" });
  const actionStatus = createElement("p", { role: "status" });
  const diffs = createElement("div", { className: "rl-diffs" });
  const confirmation = createElement("p", { className: "rl-lead" });
  const splitNote = createNote("");
  const nameInput = createElement("input", { placeholder: "Variant name", ariaLabel: "Variant name", size: 12 });
  const pathInput = createElement("input", { placeholder: "edit.patch or tools.yaml", ariaLabel: "Export file", size: 19 });
  const versionSelect = createElement("select", { ariaLabel: "Earlier wordings" });
  let hasPendingAction = false;
  let renderedRevision;

  const showReply = ({ text, is_error: isError }) => Object.assign(actionStatus, { textContent: text, className: `rl-text ${isError ? "rl-bad" : "rl-note"}` });

  // A busy kernel handles no message, so further actions are ignored until it has handled this one.
  async function runAction(action, fields) {
    if (hasPendingAction) return;
    setActionPending(true);
    showReply({ text: "Queued until the kernel is free\u2026" });
    showReply(await client.sendAction(action, fields));
    setActionPending(false);
  }

  function setActionPending(isPending) {
    hasPendingAction = isPending;
    for (const button of Object.values(buttons)) button.ariaDisabled = isPending ? "true" : null;
  }

  const keepVariant = () => runAction("keep", { name: nameInput.value });
  const exportDraft = () => runAction("export", { path: pathInput.value });
  runOnEnter(nameInput, keepVariant);
  runOnEnter(pathInput, exportDraft);
  const buttons = {
    run: createActionButton("Run", () => runAction("run"), "rl-primary"),
    stop: createActionButton("Stop", () => runAction("stop")),
    keep: createActionButton("Keep as variant", keepVariant),
    export: createActionButton("Export", exportDraft),
    back: createActionButton("Go back", () => runAction("back", { version: versionSelect.value })),
    confirm: createActionButton("Confirm on held-out cases", () => runAction("confirm")),
  };
  const editors = createEditors((draftText) => {
    client.queueEdit(draftText, (reply) => reply.is_error && showReply(reply));
    renderWarnings();
  });
  const explorer = createExplorer({
    onSelect: (trial) => editors.selectTools([...trial.expectedTools, ...trial.pickedTools].map((tool) => tool.name)),
    async saveCases(corrections, path) {
      const reply = await client.sendAction("relabel", { corrections: [...corrections], path });
      if (reply.is_error) throw new Error(reply.text);
      return reply.text;
    },
  });

  function renderResult() {
    const result = JSON.parse(model.get("result"));
    explorer.element.hidden = !result;
    if (!result) return;
    verdict.textContent = result.verdict;
    explorer.setPayload(result.payload, 0);
    // The last scope is the baseline.
    const summaries = result.payload.scopes.slice(0, -1).map((scope, scopeIndex) => {
      const createCountButton = (status, key) => createButton(`${formatNumber(scope[key].length)} ${key}`, () => explorer.showScope(scopeIndex, status));
      const summary = createRow(`${scope.label}:`, createCountButton("Fixed", "fixed"), createCountButton("Broken", "broken"));
      return Object.assign(summary, { role: "group", ariaLabel: scope.label });
    });
    changeSummary.replaceChildren(...summaries);
  }

  function renderWarnings() {
    const draft = model.get("draft");
    const hasPendingEdits = client.listPendingEdits().length > 0;
    const isStale = verdict.textContent && (hasPendingEdits || !draft.is_evaluated);
    const texts = [...draft.warnings, ...(isStale ? ["The draft has changed since this verdict. Run it."] : [])];
    warnings.replaceChildren(...texts.map((text) => createElement("p", {}, text)));
    const isConfirmed = draft.is_confirmed && !hasPendingEdits;
    confirmation.textContent = draft.confirmation && draft.confirmation + (isConfirmed ? "" : " The draft, tools or labels have changed since.");
    confirmation.classList.toggle("rl-note", !isConfirmed);
  }

  function renderDraft() {
    const draft = model.get("draft");
    if (!draft.versions) return;
    client.acknowledgeMessages(draft.reply);
    editors.setTexts([...draft.texts, ...client.listPendingEdits()], draft.revision !== renderedRevision);
    renderedRevision = draft.revision;
    renderWarnings();
    splitNote.textContent = draft.split;
    diffs.replaceChildren(
      ...draft.diffs.map(([part, innerHTML]) => createElement("p", {}, createElement("strong", {}, `${part}: `), createElement("span", { innerHTML }))),
    );
    const selectedVersion = versionSelect.value;
    versionSelect.replaceChildren(...draft.versions.map((version) => new Option(version, version, false, version === selectedVersion)));
  }

  function renderStatus() {
    const { text = "", is_error: isError, is_busy: isBusy } = model.get("status");
    Object.assign(runStatus, { textContent: text, className: isError ? "rl-bad" : "rl-note" });
    if (!isBusy && document.activeElement === buttons.stop) buttons.run.focus();
    buttons.stop.hidden = !isBusy;
  }

  const root = createElement(
    "div",
    { className: "reachlab rl-workbench tex2jax_ignore mathjax_ignore" },
    verdict,
    warnings,
    explorer.element,
    createElement("div", { className: "rl-draft" }, editors.element, diffs, createRow(buttons.run, buttons.stop, runStatus, changeSummary)),
    createRow(nameInput, buttons.keep, pathInput, buttons.export, versionSelect, buttons.back, buttons.confirm),
    actionStatus,
    confirmation,
    splitNote,
  );
  // The saved notebook must have the text that was just typed, unless the kernel is too busy to receive it.
  isolateKeyboard(root, () => Promise.race([client.sendAction("flush").then(() => sleep(50)), sleep(FLUSH_TIMEOUT_MS)]));
  root.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!event.repeat) runAction("run");
  });
  el.append(root);
  const renderTools = () => editors.setTools(JSON.parse(model.get("tools")));
  for (const [trait, renderTrait] of Object.entries({ tools: renderTools, result: renderResult, draft: renderDraft, status: renderStatus })) {
    model.on(`change:${trait}`, renderTrait);
    renderTrait();
  }
}

export default { render };
