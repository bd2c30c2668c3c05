// A ticket's decision buttons, and the form that edits its arguments.
// A card is rendered again when a card above it is removed, so its input is kept outside the view.
const draft = { texts: null, reason: "" }; // `texts` is null unless the form is open.

function createField(field, index) {
  const properties = { ariaLabel: field.label, spellcheck: false, className: field.is_json ? "rl-json" : "" };
  const formatChoice = (text) => (text ? text.replace(/^"(.+)"$/, "$1") : field.placeholder);
  const control = field.choices
    ? createElement("select", properties, ...field.choices.map((text) => createOption(text, formatChoice(text))))
    : createElement("textarea", { ...properties, placeholder: field.placeholder });
  control.value = draft.texts[index];
  control.ariaRequired = String(field.is_required);
  control.dataset.lockGroup = "";
  control.oninput = () => {
    draft.texts[index] = control.value;
    control.rows = control.value.split("\n").length;
  };
  control.rows = control.value.split("\n").length;
  const description = createElement("div", { className: "rl-note" }, field.description);
  return [createElement("b", {}, field.label), createElement("div", {}, control, description)];
}

function mountControls({ model, page, controls }) {
  const { fields, always: alwaysTooltip } = model.get("options");
  const form = createElement("div", { className: "rl-form" });
  const reason = createElement("input", { ariaLabel: "Reason", value: draft.reason });
  reason.placeholder = "Reason (optional). If you reject, the caller receives it.";
  reason.dataset.lockGroup = "";
  reason.oninput = () => (draft.reason = reason.value);
  const createDecisionButton = (label, decision) => {
    const button = createActionButton(label, () => ({ decision, ...structuredClone(draft) }));
    return Object.assign(button, { className: `rl-${decision}` });
  };
  const approveButton = createDecisionButton("Approve", "approve");
  const renderForm = () => {
    form.replaceChildren(...(draft.texts ? fields.flatMap(createField) : []));
    editButton.textContent = draft.texts ? "Discard edit" : "Edit";
    approveButton.textContent = draft.texts ? "Approve as edited" : "Approve";
  };
  const editButton = createButton("Edit", () => {
    if (isLocked("")) return;
    draft.texts = draft.texts ? null : fields.map((field) => field.text);
    renderForm();
    form.querySelector("textarea, select")?.focus();
  });
  editButton.dataset.lockGroup = "";
  editButton.hidden = !fields.length;
  const buttons = [approveButton, editButton, createDecisionButton("Reject", "reject")];
  if (alwaysTooltip) {
    buttons.push(Object.assign(createDecisionButton("Allow from now on", "always"), { title: alwaysTooltip }));
  }
  const status = createElement("span", { className: "rl-good", role: "status" });
  controls.append(form, reason, ...buttons, status);
  page.tabIndex = -1;
  renderForm();
  return { updateControls: () => (status.textContent = model.get("options").busy ? "Working…" : "") };
}
