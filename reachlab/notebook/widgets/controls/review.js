// By key: the label, the message, and whether the message includes the typed tool.
const REVIEW_ACTIONS = {
  r: ["Right", { verdict: "right" }, true],
  w: ["Wrong", { verdict: "wrong" }, true],
  n: ["No call was right", { should_be: "none" }],
  c: ["Clear", { verdict: "clear" }],
  k: ["Back", { move: -1 }],
  j: ["Skip", { move: 1 }],
};

function mountControls({ model, page, controls }) {
  const toolList = createElement("datalist", { id: `rl-tools-${Math.random()}` });
  const toolInput = createElement("input", { placeholder: "Should be… (t)", ariaLabel: "Should be" });
  toolInput.setAttribute("list", toolList.id);
  const draftsBySelectionId = new Map();
  let selectionId;
  let submittedText;

  // Each message names the displayed tool selection, so a stale or repeated one cannot affect another.
  const buildMessage = (fields, hasTypedTool) => {
    page.focus({ preventScroll: true });
    submittedText = fields.move ? null : toolInput.value;
    return { pick: selectionId, ...fields, ...(hasTypedTool && { typed_tool: toolInput.value.trim() }) };
  };
  const sendMessage = (label, ...action) => isLocked("") || sendAction(label, buildMessage(...action));
  const buttons = Object.fromEntries(
    Object.entries(REVIEW_ACTIONS).map(([key, [label, ...action]]) => [
      key,
      createActionButton(`${label} (${key})`, () => buildMessage(...action)),
    ]),
  );
  const { r, w, n, c, k, j } = buttons;
  k.dataset.repeatable = j.dataset.repeatable = "";
  controls.append(r, w, n, toolInput, toolList, c, k, j, createActionButton("Finish", () => ({ finish: true })));

  page.tabIndex = 0;
  page.ariaLabel = "Review";
  page.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const key = { ArrowLeft: "k", ArrowRight: "j" }[event.key] ?? event.key;
    if (event.target === toolInput) {
      if (key === "Escape") page.focus();
      else if (key === "Enter" && toolInput.value.trim()) sendMessage(`Should be ${toolInput.value}`, {}, true);
      else return;
    } else if (key === "t") {
      toolInput.focus();
      toolInput.select();
    } else if (Object.hasOwn(REVIEW_ACTIONS, key)) {
      const action = REVIEW_ACTIONS[key];
      if (!buttons[key].hidden && (!event.repeat || action[1].move)) sendMessage(...action);
    } else return;
    event.preventDefault();
    event.stopPropagation();
  };

  const updateControls = () => {
    const { pick, tools } = model.get("options");
    if (pick !== selectionId) {
      // Typed text belongs to its tool selection. A rejected label leaves `pick` and the text unchanged.
      draftsBySelectionId.set(selectionId, toolInput.value === submittedText ? "" : toolInput.value);
      [selectionId, submittedText] = [pick, null];
      toolInput.value = draftsBySelectionId.get(pick) ?? "";
      // The acknowledgement arrives after the new selection, and a key pressed in between would be ignored.
      queuedActions.length = 0;
    }
    for (const control of [r, w, n, toolInput, c, j]) {
      if (pick === null && control === document.activeElement) page.focus({ preventScroll: true });
      control.hidden = pick === null;
    }
    toolList.replaceChildren(...Object.entries(tools).map((entry) => createOption(...entry)));
  };
  return { updateControls };
}
