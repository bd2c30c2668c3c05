// User text reaches the page only as text nodes and input values.
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const createButton = (label, onclick, className = "") => createElement("button", { type: "button", onclick, className }, label);
const createRow = (...children) => createElement("div", { className: "rl-row" }, ...children);
const createNote = (text) => createElement("p", { className: "rl-note" }, text);
const formatNumber = (number) => number.toLocaleString("en-US");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

// Ignore the second click of a double click.
const createActionButton = (label, runAction, className) => createButton(label, (event) => event.detail < 2 && runAction(), className);

function runOnEnter(input, runAction) {
  input.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.repeat && !event.isComposing && !event.ctrlKey && !event.metaKey) runAction();
  });
}

// Keep key presses in `root` from JupyterLab, except the save shortcut, which it gets after `prepareSave`.
function isolateKeyboard(root, prepareSave = () => {}) {
  root.dataset.lmSuppressShortcuts = "true";
  root.addEventListener("keydown", async (event) => {
    const cell = root.closest(".jp-Cell");
    if (!cell) return;
    event.stopPropagation();
    if (event.key === "Escape") cell.focus();
    if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "s") return;
    event.preventDefault();
    await prepareSave();
    cell.dispatchEvent(new KeyboardEvent("keydown", event));
  });
}
