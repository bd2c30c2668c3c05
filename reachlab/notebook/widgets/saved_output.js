const WIDGET_VIEW = "application/vnd.jupyter.widget-view+json";

function writeBundle(model) {
  const bundle = model.get("bundle");
  const html = bundle["text/html"];
  if (html === undefined) return;
  const staticClass = model.get("static_class");
  const isFinal = !html.includes(staticClass);
  // Only the widget manager of JupyterLab and Notebook 7 has the document's context.
  for (const { outputs } of model.widget_manager.context?.model.cells ?? []) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const { data } = outputs.get(index);
      const replaceData = (newData) => outputs.set(index, { output_type: "display_data", data: newData, metadata: {} });
      if (data["text/html"]?.includes(staticClass) && data["text/html"] !== html) replaceData(bundle);
      else if (isFinal && data[WIDGET_VIEW]?.model_id === model.get("container_id")) {
        replaceData({ "text/plain": "", "text/html": "" });
      }
    }
  }
}

function initialize({ model }) {
  model.on("change:bundle", () => writeBundle(model));
  writeBundle(model);
  model.send({ loaded: true });
}

export default { initialize };
