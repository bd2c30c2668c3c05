// The submit button of a form of ipywidgets. Their front-end models are current even while a cell runs.
function mountControls({ model, body, controls }) {
  const { label, fields } = model.get("options");
  const readFieldValue = async (modelId) => {
    const field = await model.widget_manager.get_model(modelId);
    return field.get("value") ?? field.get("_options_labels")[field.get("index")] ?? null;
  };
  const buildMessage = async () => ({ values: await Promise.all(fields.map(readFieldValue)) });
  controls.append(createActionButton(label, buildMessage));
  body.before(controls);
  return { updateControls() {} };
}
