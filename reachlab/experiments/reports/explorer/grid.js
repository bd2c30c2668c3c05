const GRID_PAGE_SIZE = 30;
const MAX_GRID_QUERY_LENGTH = 200;
const CASE_COLUMNS = [["#", "caseIndex"], ["request", "query"], ["expected", "expected"]];
const GRID_KEY_OFFSETS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0], PageUp: [-10, 0], PageDown: [10, 0] };

// Allow a line break after each separator, so that a long name is never truncated.
const wrapName = (name) => name.split(/(?<=[_.;|])/).flatMap((part) => [part, createElement("wbr")]);

function createTrialCell(trials) {
  const missCount = countMisses(trials);
  const correctCount = trials.filter((trial) => trial.isCorrect).length;
  const trial = trials.find((trial) => trial.isMiss) ?? trials.find((trial) => trial.isCorrect) ?? trials[0];
  const ratio = trials.length > 1 && correctCount < trials.length ? ` (${correctCount} of ${trials.length} correct)` : "";
  if (missCount) return createElement("td", { className: "rl-miss" }, "\u2717\xa0", ...wrapName(trial.picked), ratio);
  if (!correctCount) return createElement("td", { className: "rl-note" }, trial?.picked ?? "not run");
  const hasWrongArguments = trials.some((trial) => trial.argumentRows.some((row) => row[3] === false));
  return createElement("td", { className: "rl-good" }, "\u2713", ratio, hasWrongArguments ? createElement("span", { className: "rl-warn" }, " arguments differ") : "");
}

// A table that renders its rows as they are scrolled to. One cell is selected, and the arrow keys move it.
function createGrid({ onSelect, onSort, getLabel }) {
  const head = createElement("thead");
  const body = createElement("tbody");
  const element = createElement("div", { className: "rl-grid" }, createElement("table", { role: "grid", ariaLabel: "Cases" }, head, body));
  let rows = [];
  let selectedCell;

  function createGridRow(row) {
    const query = row.query.length > MAX_GRID_QUERY_LENGTH ? `${row.query.slice(0, MAX_GRID_QUERY_LENGTH)}\u2026` : row.query;
    return createElement(
      "tr",
      {},
      createElement("td", { className: "rl-note" }, row.caseIndex),
      createElement("td", { className: "rl-query" }, query),
      createElement("td", {}, ...getLabel(row)),
      ...row.cells.map(createTrialCell),
    );
  }

  const appendRows = (count) => body.append(...rows.slice(body.rows.length, body.rows.length + count).map(createGridRow));

  function selectCell(rowIndex, columnIndex) {
    appendRows(Math.max(0, rowIndex + 1 - body.rows.length));
    if (selectedCell) {
      selectedCell.removeAttribute("tabindex");
      selectedCell.parentElement.ariaSelected = null;
    }
    selectedCell = body.rows[rowIndex].cells[CASE_COLUMNS.length + columnIndex];
    selectedCell.tabIndex = 0;
    selectedCell.parentElement.ariaSelected = "true";
    return selectedCell;
  }

  element.onscroll = () => element.scrollTop + 2 * element.clientHeight > element.scrollHeight && appendRows(GRID_PAGE_SIZE);
  body.onclick = (event) => {
    const cell = event.target.closest("td");
    if (!cell) return;
    const columnIndex = cell.cellIndex - CASE_COLUMNS.length;
    const rowIndex = cell.parentElement.sectionRowIndex;
    selectCell(rowIndex, onSelect(rows[rowIndex], columnIndex < 0 ? undefined : columnIndex)).focus({ preventScroll: true });
  };
  body.onkeydown = (event) => {
    const [rowOffset, columnOffset] = GRID_KEY_OFFSETS[event.key] ?? [];
    if (rowOffset === undefined) return;
    event.preventDefault();
    const clampIndex = (index, length) => Math.max(0, Math.min(index, length - 1));
    const rowIndex = clampIndex(selectedCell.parentElement.sectionRowIndex + rowOffset, rows.length);
    const columnIndex = clampIndex(selectedCell.cellIndex - CASE_COLUMNS.length + columnOffset, rows[0].cells.length);
    selectCell(rowIndex, onSelect(rows[rowIndex], columnIndex)).focus({ preventScroll: true });
    selectedCell.scrollIntoView({ block: "nearest", inline: "nearest" });
  };

  return {
    element,
    setColumns(columns) {
      const headers = [...CASE_COLUMNS, ...columns.map((column, index) => [column.label, index])].map(([label, key]) =>
        Object.assign(createElement("th", { scope: "col" }, createButton(label, () => onSort(key))), { sortKey: key }),
      );
      head.replaceChildren(createElement("tr", {}, ...headers));
    },
    setRows(newRows, sort, selectedRowIndex, selectedColumnIndex) {
      const hadFocus = body.contains(document.activeElement);
      rows = newRows;
      for (const header of head.rows[0].cells) {
        header.ariaSort = header.sortKey === sort.key ? (sort.isDescending ? "descending" : "ascending") : null;
      }
      body.replaceChildren();
      appendRows(GRID_PAGE_SIZE);
      element.scrollTop = 0;
      if (rows.length) selectCell(selectedRowIndex, selectedColumnIndex);
      if (selectedRowIndex) element.scrollTop = selectedCell.offsetTop - element.clientHeight / 2;
      if (hadFocus) selectedCell.focus({ preventScroll: true });
    },
    updateLabels() {
      for (const gridRow of body.rows) gridRow.cells[2].replaceChildren(...getLabel(rows[gridRow.sectionRowIndex]));
    },
  };
}
