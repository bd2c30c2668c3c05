// The catalog's description form. Each draft belongs to one tool, and survives a search and a page reload.
function mountControls({ model, body, controls }) {
  const { label, storage_key: storageKey, target_variant: targetVariant } = model.get("options");
  const storedState = JSON.parse(sessionStorage.getItem(storageKey)) ?? { drafts: [], variant: targetVariant };
  const drafts = new Map(storedState.drafts); // By tool name: [escaped name, text].
  let { saveId } = storedState;
  const toolSelect = createElement("select", { ariaLabel: "Tool" });
  const editor = createElement("textarea", { ariaLabel: "New description", rows: 4 });
  const variantInput = createElement("input", { ariaLabel: "Variant", value: storedState.variant });
  variantInput.placeholder = "A new name, or a variant to add to";
  const draftStatus = createElement("span", { className: "rl-note" });
  const buildMessage = () => ({ values: [toolSelect.value, editor.value, variantInput.value] });
  const fields = [toolSelect, editor, variantInput].flatMap((field) => [
    createElement("span", { ariaHidden: "true", onclick: () => field.focus() }, field.ariaLabel),
    field,
  ]);
  controls.append(createActionButton(label, buildMessage), draftStatus);
  body.before(createElement("div", { className: "rl-fields" }, ...fields), controls);

  const findDescription = (name) => model.get("options").tools.find((tool) => tool[0] === name)?.[2];
  const storeState = () => {
    const state = { drafts: [...drafts], tool: toolSelect.value, variant: variantInput.value, saveId };
    sessionStorage.setItem(storageKey, JSON.stringify(state));
    const names = [...drafts.values()].map(([escapedName]) => escapedName);
    draftStatus.textContent = names.length ? `Not saved: ${names.join(", ")}` : "";
  };
  const showSelectedTool = () => {
    const text = drafts.get(toolSelect.value)?.[1] ?? findDescription(toolSelect.value) ?? "";
    if (editor.value !== text) editor.value = text;
    editor.readOnly = !toolSelect.value;
    storeState();
  };
  toolSelect.onchange = showSelectedTool;
  variantInput.oninput = storeState;
  editor.oninput = () => {
    if (editor.value === findDescription(toolSelect.value)) drafts.delete(toolSelect.value);
    else drafts.set(toolSelect.value, [toolSelect.selectedOptions[0].text, editor.value]);
    storeState();
  };

  const updateControls = () => {
    const { tools, saved_draft: [savedTool, savedText, latestSaveId] = [] } = model.get("options");
    if (latestSaveId !== saveId && drafts.get(savedTool)?.[1] === savedText) drafts.delete(savedTool);
    saveId = latestSaveId;
    // A tool with a draft stays in the list, and stays selected, when the search excludes it.
    const labels = new Map([...tools, ...[...drafts].map(([name, [escapedName]]) => [name, escapedName])]);
    const selectedName = toolSelect.value || storedState.tool;
    toolSelect.replaceChildren(...[...labels].map((entry) => createOption(...entry)));
    if (labels.has(selectedName)) toolSelect.value = selectedName;
    showSelectedTool();
  };
  return { updateControls };
}
