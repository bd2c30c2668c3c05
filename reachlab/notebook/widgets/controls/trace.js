// The buttons that label each tool selection of a trace.
function mountControls({ model, body }) {
  const updateControls = () => {
    for (const container of body.querySelectorAll(".rl-label-controls[data-selection-id]")) {
      const pick = container.dataset.selectionId;
      const toolSelect = createElement("select", { ariaLabel: "Should be" }, createOption("", "should be…"));
      toolSelect.dataset.lockGroup = pick;
      // Populate the options on first use: a long run with many tools would otherwise render slowly.
      toolSelect.onpointerenter = toolSelect.onfocus = () => {
        if (toolSelect.length > 1) return;
        toolSelect.append(...[...model.get("options").tools, "none"].map((name) => createOption(name)));
      };
      toolSelect.onchange = () => {
        const message = { pick, should_be: toolSelect.value };
        if (toolSelect.value && !sendAction(`Should be ${toolSelect.value}`, message, pick)) toolSelect.value = "";
      };
      const verdicts = container.textContent ? ["Right", "Wrong", "Clear"] : ["Right", "Wrong"];
      const buttons = verdicts.map((name) => createActionButton(name, () => ({ pick, verdict: name.toLowerCase() }), pick));
      container.prepend(...buttons, toolSelect);
    }
  };
  return { updateControls };
}
