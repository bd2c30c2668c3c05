function setSelectOptions(select, names) {
  if (select.dataset.names === JSON.stringify(names)) return; // Replacing the options would close an open list.
  const selectedName = select.value;
  select.dataset.names = JSON.stringify(names);
  // Keep the selected name even if `names` lost it, so that Ban never gets a target that the user did not see.
  select.replaceChildren(...[...new Set([...names, selectedName])].filter(Boolean).map((name) => createOption(name)));
  if (selectedName) select.value = selectedName;
}

function mountControls({ model, body, controls }) {
  const viewId = Math.random();
  const [toolSelect, agentSelect] = ["Tool", "Agent"].map((ariaLabel) => createElement("select", { ariaLabel }));
  const buildBanMessage = () => ({ ban: { tool: toolSelect.value, agent: agentSelect.value } });
  const banButton = createActionButton("Ban", buildBanMessage, "ban");
  controls.append(toolSelect, "for", agentSelect, banButton);
  body.before(controls);
  const updateControls = () => {
    setSelectOptions(toolSelect, model.get("options").tools);
    setSelectOptions(agentSelect, model.get("options").agents);
    banButton.disabled = !toolSelect.value;
    for (const cell of body.querySelectorAll("[data-ban]")) {
      const { ban } = cell.dataset;
      cell.replaceChildren(createActionButton("Lift", () => ({ lift: JSON.parse(ban) }), ban));
    }
    for (const note of body.querySelectorAll("[data-truncated]")) {
      const key = note.dataset.truncated;
      note.append(createActionButton("Show all", () => ({ expand: key }), key));
    }
  };
  const unmount = () => {
    removeEventListener("pagehide", unmount);
    model.send({ view: viewId, shown: false });
  };
  addEventListener("pagehide", unmount);
  model.send({ view: viewId, shown: true });
  return { updateControls, unmount };
}
