// The part that every PageWidget shares. `controls/KIND.js` is appended to it, and defines `mountControls`.
// Each widget loads its own copy of this module, so module state belongs to one widget and all its views.
// Python escapes the HTML. User text reaches the controls only as text nodes and input values.
const FOCUSABLE = "button, select, input, textarea, summary, a[href]";
const pages = new Set();
const queuedActions = []; // Sent, and not yet acknowledged by the kernel. Oldest first.
let widgetModel;

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const createButton = (label, onclick) => createElement("button", { type: "button", onclick }, label);
const createOption = (value, text = value) => createElement("option", { value }, text);
// Python can also lock every group, with the option `locked`.
const isLocked = (lockGroup) =>
  widgetModel.get("options").locked || queuedActions.some((action) => action.lockGroup === lockGroup);

// Send `message`, which may be a promise, and lock `lockGroup` until the kernel has handled it.
// Return false, and send nothing, if `lockGroup` is already locked.
function sendAction(label, message, lockGroup = "") {
  if (isLocked(lockGroup)) return false;
  const id = String(Math.random());
  queuedActions.push({ id, label, lockGroup });
  pages.forEach(renderLocks);
  Promise.resolve(message).then((fields) => widgetModel.send({ ...fields, action_id: id }));
  return true;
}

// A button that calls `sendAction` with the result of `buildMessage()`, unless that is null.
function createActionButton(label, buildMessage, lockGroup = "") {
  const button = createButton(label, () => {
    const message = isLocked(lockGroup) ? null : buildMessage();
    if (message) sendAction(button.textContent, message, lockGroup);
  });
  button.dataset.lockGroup = lockGroup;
  return button;
}

// Locks use aria-disabled. A disabled control loses the focus, and the next keys would go to the notebook.
function renderLocks(page) {
  page.querySelectorAll(".rl-queued").forEach((status) => status.remove());
  const controls = [...page.querySelectorAll("[data-lock-group]")];
  for (const control of controls) {
    control.readOnly = isLocked(control.dataset.lockGroup);
    control.ariaDisabled = control.readOnly ? "true" : null;
  }
  for (const { label, lockGroup } of queuedActions) {
    const container = controls.findLast((control) => control.dataset.lockGroup === lockGroup)?.parentElement ?? page;
    const text = `Queued: ${label}. It takes effect when the kernel is free.`;
    container.append(createElement("span", { className: "rl-queued", role: "status" }, text));
  }
}

function guardInput(page) {
  // The first click may have moved another control under the pointer, so the second is ignored for any button.
  const ignoreRepeatedClick = (event) => {
    if (event.detail < 2 || !event.target.closest("button:not([data-repeatable])")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  page.addEventListener("click", ignoreRepeatedClick, { capture: true });
  page.dataset.lmSuppressShortcuts = "true"; // Otherwise JupyterLab handles keys as notebook shortcuts.
  page.addEventListener("keydown", (event) => {
    event.stopPropagation();
    if ((event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "s") {
      // Pass only the save shortcut on, from outside the element that suppresses shortcuts.
      if (!page.parentElement.dispatchEvent(new KeyboardEvent("keydown", event))) event.preventDefault();
    } else if (event.key === "Escape" && !event.defaultPrevented) page.closest(".jp-Cell")?.focus();
    else if (event.key === "Enter" && event.repeat && event.target.matches("button")) event.preventDefault();
  });
}

// Call `replaceContent`, and move the focus to the new copy of the control that had it, or else to `page`.
function preserveFocus(page, replaceContent) {
  const focused = document.activeElement;
  const hadFocus = page.contains(focused);
  replaceContent();
  if (!hadFocus || focused.isConnected) return;
  const getKey = (control) => JSON.stringify([control.dataset.lockGroup, control.ariaLabel ?? control.textContent]);
  const copy = [...page.querySelectorAll(FOCUSABLE)].find((control) => getKey(control) === getKey(focused));
  if (!copy && !page.hasAttribute("tabindex")) page.tabIndex = -1;
  (copy ?? page).focus({ preventScroll: true });
}

function initialize({ model }) {
  widgetModel = model;
  model.on("change:handled_action_id", () => {
    // The kernel handles messages in order, so this also acknowledges the earlier ones.
    queuedActions.splice(0, queuedActions.findIndex(({ id }) => id === model.get("handled_action_id")) + 1);
    pages.forEach(renderLocks);
  });
}

function render({ model, el, signal }) {
  const body = createElement("div");
  const controls = createElement("div", { className: "rl-controls" });
  const errorAlert = createElement("div", { className: "rl-bad", role: "alert" });
  const className = `reachlab rl-page rl-${model.get("kind")} mathjax_ignore`;
  const page = createElement("div", { className }, body, controls, errorAlert);
  el.append(page);
  pages.add(page);
  const { updateControls, unmount } = mountControls({ model, page, body, controls });
  guardInput(page);

  // Replacing a button between pointerdown and pointerup would lose the click, so that update is deferred.
  let isPointerDown = false;
  let isStale = false;
  const updatePage = () => {
    isStale = isPointerDown;
    if (isStale) return;
    preserveFocus(page, () => {
      body.innerHTML = model.get("value");
      updateControls();
    });
    renderLocks(page);
  };
  const handlePointerEnd = () => {
    isPointerDown = false;
    if (isStale) setTimeout(updatePage);
  };
  body.onpointerdown = (event) => (isPointerDown = event.button === 0 && Boolean(event.target.closest("button")));
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, handlePointerEnd, { signal, capture: true });

  const updateError = () => (errorAlert.textContent = model.get("error_message"));
  model.on("change:value", updatePage);
  model.on("change:options", updatePage);
  model.on("change:error_message", updateError);
  updatePage();
  updateError();
  return () => {
    pages.delete(page);
    unmount?.();
  };
}

export default { initialize, render };
