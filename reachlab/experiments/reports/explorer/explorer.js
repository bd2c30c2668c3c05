const CONFUSION_PAGE_SIZE = 20;

// `onSelect` receives the selected trial. See createLabelEditor for `saveCases` and `defaultPath`.
function createExplorer({ saveCases, defaultPath = "corrected_cases.csv", onSelect = () => {} }) {
  const filter = { status: "All", confusionKey: null };
  let sort = {};
  let data, payload, selectedRow, selectedColumnIndex;
  let confusionLimit = CONFUSION_PAGE_SIZE;

  const applyFilter = (changes) => {
    Object.assign(filter, changes);
    renderRows();
  };
  const statusButtons = Object.keys(STATUS_FILTERS).map((status) =>
    Object.assign(createButton(status, () => applyFilter({ status })), { value: status }),
  );
  const scopeSelect = createElement("select", { ariaLabel: "Variant", onchange: () => applyFilter({ confusionKey: null }) });
  const toolSelect = createElement("select", { ariaLabel: "Tool", onchange: () => applyFilter({ confusionKey: null }) });
  const searchInput = createElement("input", { type: "search", ariaLabel: "Search cases", placeholder: "Search requests and replies" });
  searchInput.oninput = () => applyFilter({ confusionKey: null });
  const confusionHeading = createHeading();
  const confusionList = createElement("div", { className: "rl-confusions", role: "toolbar", ariaLabel: "Confusions" });
  const caption = createNote("");
  const detail = createElement("div", { className: "rl-detail", role: "region", ariaLabel: "Selected case" });
  const labelEditor = createLabelEditor({ saveCases, defaultPath, onChange: () => grid.updateLabels() });
  const grid = createGrid({
    onSelect: selectCell,
    getLabel: labelEditor.getLabel,
    onSort(key) {
      sort = sort.key !== key ? { key } : sort.isDescending ? {} : { key, isDescending: true };
      renderRows();
    },
  });
  const getScope = () => data.scopes[scopeSelect.selectedIndex];
  const isConfusion = (trial) => trial.isMiss && trial.confusionKey === filter.confusionKey;

  // Without `columnIndex`, select the last column in scope that has the filtered confusion or any miss.
  function selectCell(row, columnIndex) {
    const { columnIndexes } = getScope();
    const findColumn = (predicate) => columnIndexes.findLast((index) => row.cells[index].some(predicate));
    selectedRow = row;
    selectedColumnIndex = row && (columnIndex ?? findColumn(isConfusion) ?? findColumn((trial) => trial.isMiss) ?? columnIndexes.at(-1));
    const trials = row?.cells[selectedColumnIndex];
    detail.replaceChildren(...(row ? renderDetail(row, data.columns[selectedColumnIndex], trials) : []));
    labelEditor.setRow(row);
    if (trials?.length) onSelect(getMainTrial(trials));
    return selectedColumnIndex;
  }

  // The list is one tab stop, in which the arrow keys move the focus.
  function focusConfusion(button) {
    for (const other of confusionList.children) other.tabIndex = other === button ? 0 : -1;
    button.focus();
  }
  confusionList.onkeydown = (event) => {
    const offset = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (!offset) return;
    event.preventDefault();
    focusConfusion(event.target[offset < 0 ? "previousElementSibling" : "nextElementSibling"] ?? event.target);
  };

  function renderConfusions(confusions) {
    const focusedIndex = [...confusionList.children].indexOf(document.activeElement);
    const buttons = confusions.slice(0, confusionLimit).map(({ trial, count }) => {
      const isPressed = trial.confusionKey === filter.confusionKey;
      const button = createActionButton("", () => applyFilter({ confusionKey: isPressed ? null : trial.confusionKey }));
      button.append(createElement("b", {}, formatNumber(count)), ` ${trial.expected} \u2192 ${trial.picked}`);
      return Object.assign(button, { ariaPressed: String(isPressed) });
    });
    const showMoreConfusions = () => {
      confusionLimit += 5 * CONFUSION_PAGE_SIZE;
      renderConfusions(confusions);
    };
    if (confusions.length > confusionLimit) buttons.push(createActionButton(`${formatNumber(confusions.length - confusionLimit)} more\u2026`, showMoreConfusions));
    for (const [index, button] of buttons.entries()) button.tabIndex = index ? -1 : 0;
    confusionList.replaceChildren(...buttons);
    if (buttons[focusedIndex]) focusConfusion(buttons[focusedIndex]);
    confusionHeading.hidden = !confusions.length;
    confusionHeading.replaceChildren(
      formatCount(confusions.length, "confusion"),
      createElement("span", { className: "rl-note" }, " in these cases: trials, expected \u2192 picked"),
    );
  }

  function renderRows(preferredCaseIndex) {
    const scope = getScope();
    const searchedRows = searchRows(data.rows, scope, toolSelect.value, searchInput.value);
    let rows;
    for (const button of statusButtons) {
      const matchingRows = searchedRows.filter((row) => STATUS_FILTERS[button.value](row, scope));
      button.textContent = `${button.value} ${formatNumber(matchingRows.length)}`;
      button.ariaPressed = String(button.value === filter.status);
      if (button.value === filter.status) rows = matchingRows;
    }
    const confusions = rankConfusions(rows, scope);
    if (!confusions.slice(0, confusionLimit).some(({ trial }) => isConfusion(trial))) filter.confusionKey = null;
    renderConfusions(confusions);
    rows = sortRows(filter.confusionKey ? rows.filter((row) => hasTrial(row, scope, isConfusion)) : rows, scope, sort);
    const rowIndex = Math.max(0, rows.slice(0, GRID_PAGE_SIZE).findIndex((row) => row.caseIndex === preferredCaseIndex));
    grid.setRows(rows, sort, rowIndex, selectCell(rows[rowIndex]));
    const omission = payload.omittedCount ? ` Another ${formatNumber(payload.omittedCount)} are held out.` : "";
    caption.textContent = `${formatNumber(rows.length)} of ${formatCount(data.rows.length, "case")}.${omission} Click a cell, or use the arrow keys. Click a heading to sort.`;
  }

  const filterBar = createRow(...statusButtons, scopeSelect, toolSelect, searchInput);
  return {
    element: createElement("div", { className: "rl-explorer" }, filterBar, confusionHeading, confusionList, grid.element, caption, detail, labelEditor.element),
    // Display `newPayload`, and keep the filters and the selected case. Default scope: all variants.
    setPayload(newPayload, scopeIndex) {
      payload = newPayload;
      data = decodePayload(payload);
      const toolName = toolSelect.value;
      toolSelect.replaceChildren(new Option("All tools", ""), ...data.toolNames.map((name) => new Option(name, name, false, name === toolName)));
      scopeSelect.replaceChildren(...data.scopes.map((scope) => new Option(scope.label)));
      scopeSelect.selectedIndex = scopeIndex ?? data.scopes.length - 1;
      const hasOneColumn = data.columns.length === 1;
      for (const control of [scopeSelect, ...statusButtons.slice(2)]) control.hidden = hasOneColumn;
      if (hasOneColumn && filter.status !== "Failing") filter.status = "All";
      if (sort.key >= data.columns.length) sort = {};
      labelEditor.setCases(payload.casesKey);
      grid.setColumns(data.columns);
      renderRows(selectedRow?.caseIndex);
    },
    // Display exactly the cases that have `status` in the scope at `scopeIndex`.
    showScope(scopeIndex, status) {
      scopeSelect.selectedIndex = scopeIndex;
      toolSelect.value = searchInput.value = "";
      applyFilter({ status, confusionKey: null });
    },
  };
}

// Replace the static rows of the report that contains `script`. The payload is the element before it.
function mountReport(script) {
  const report = script.closest(".reachlab");
  const payload = JSON.parse(script.previousElementSibling.textContent);
  const saveCases = (corrections, path) => {
    // In a notebook with a kernel, the widget in cases_saver.js sets `response`.
    const detail = { casesKey: payload.casesKey, corrections: [...corrections], path };
    report.dispatchEvent(new CustomEvent("reachlab-save-cases", { detail, bubbles: true }));
    return detail.response ?? downloadCases(payload, corrections, path);
  };
  const explorer = createExplorer({ saveCases, defaultPath: report.closest(".jp-Cell") ? undefined : "corrected_cases.jsonl" });
  explorer.setPayload(payload);
  isolateKeyboard(explorer.element);
  report.querySelector(".rl-explorer-slot").replaceChildren(explorer.element);
  for (const fallback of report.querySelectorAll(".rl-fallback")) fallback.remove();
}
