// A draft text is [tool, field, path, text], as in draft_edits.py.
const getTextKey = (draftText) => JSON.stringify(draftText.slice(0, 3));

// The editors of the selected tools and of the system prompt. `onEdit` receives a draft text.
function createEditors(onEdit) {
  let originalTextsByTool = new Map();
  let editedTexts = new Map();
  let selectedTools = [];
  const toolEditors = createElement("div", { className: "rl-editors" });
  const toolSelect = createElement("select", { ariaLabel: "Edit another tool" });
  let trialTools = [];
  toolSelect.onchange = () => renderTools();

  function createInput(tag, ariaLabel, originalText, properties) {
    const input = createElement(tag, { ariaLabel, originalText, ...properties });
    input.value = editedTexts.get(getTextKey(originalText)) ?? originalText[3];
    input.oninput = () => {
      editedTexts.set(getTextKey(originalText), input.value);
      onEdit([...originalText.slice(0, 3), input.value]);
    };
    return input;
  }

  function createToolEditor(tool) {
    const [name, description, ...parameterTexts] = originalTextsByTool.get(tool);
    const parameters = [...Map.groupBy(parameterTexts, ([, , path]) => path)].map(([path, texts]) =>
      createElement(
        "div",
        { className: "rl-parameter" },
        texts.length > 1 ? createInput("input", `Name of ${tool} parameter ${path}`, texts[0], { title: path, placeholder: path, spellcheck: false }) : createElement("span", {}, path),
        createInput("textarea", `Description of ${tool} parameter ${path}`, texts.at(-1), { rows: 2 }),
      ),
    );
    return createElement(
      "div",
      {},
      createInput("input", `Name of ${tool}`, name, { className: "rl-heading", placeholder: tool, spellcheck: false }),
      createInput("textarea", `Description of ${tool}`, description, { rows: 4 }),
      parameters.length ? createDisclosure(`Parameters (${parameters.length})`, createElement("div", { className: "rl-parameters" }, ...parameters)) : "",
    );
  }

  function renderTools(force = false) {
    const tools = [...new Set([...trialTools, toolSelect.value])].filter((tool) => originalTextsByTool.has(tool));
    if (!force && JSON.stringify(tools) === JSON.stringify(selectedTools)) return;
    selectedTools = tools;
    toolEditors.replaceChildren(...tools.map(createToolEditor));
  }

  const systemInput = createInput("textarea", "System prompt", ["", "system", "", ""], { rows: 3, placeholder: "Empty keeps each case's own system prompt." });
  const element = createElement("div", {}, createRow(createHeading("Draft"), toolSelect), toolEditors, createDisclosure("System prompt", systemInput));
  return {
    element,
    setTools(tools) {
      originalTextsByTool = new Map(tools);
      const selectedTool = toolSelect.value;
      const options = [...originalTextsByTool.keys()].sort().map((tool) => new Option(tool, tool, false, tool === selectedTool));
      toolSelect.replaceChildren(new Option("Edit another tool\u2026", ""), ...options);
      renderTools(true);
    },
    // A result can arrive while the user is typing, and must not replace the focused editor.
    selectTools(tools) {
      if (toolEditors.contains(document.activeElement)) return;
      trialTools = tools;
      renderTools();
    },
    // The kernel trims names, so the focused input is updated only if `overwriteFocused` is true.
    setTexts(draftTexts, overwriteFocused) {
      editedTexts = new Map(draftTexts.map((draftText) => [getTextKey(draftText), draftText[3]]));
      for (const input of element.querySelectorAll("input, textarea")) {
        const text = editedTexts.get(getTextKey(input.originalText)) ?? input.originalText[3];
        if (input.value !== text && (overwriteFocused || input !== document.activeElement)) input.value = text;
      }
    },
  };
}
