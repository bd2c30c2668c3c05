// An invisible widget, which forwards the save requests of the explorer in its cell to the kernel.
function render({ model, el }) {
  const pendingRequests = new Map();
  const forwardRequest = ({ target, detail }) => {
    const isConnected = el.isConnected && !el.closest(".jupyter-widgets-disconnected");
    const isSameCell = el.closest(".jp-OutputArea") === target.closest(".jp-OutputArea");
    if (detail.response || detail.casesKey !== model.get("cases_key") || !isConnected || !isSameCell) return;
    const id = Math.random();
    detail.response = new Promise((resolve, reject) => pendingRequests.set(id, { resolve, reject }));
    model.send({ id, corrections: detail.corrections, path: detail.path });
  };
  model.on("msg:custom", ({ id, text, is_error: isError }) => {
    if (isError) pendingRequests.get(id)?.reject(new Error(text));
    else pendingRequests.get(id)?.resolve(text);
    pendingRequests.delete(id);
  });
  el.classList.add("rl-cases-saver");
  document.addEventListener("reachlab-save-cases", forwardRequest);
  return () => document.removeEventListener("reachlab-save-cases", forwardRequest);
}

export default { render };
