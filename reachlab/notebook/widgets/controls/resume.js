// The buttons of a run whose tickets are decided.
function mountControls({ controls }) {
  controls.append(
    createActionButton("Resume", () => ({ resume: true })),
    createActionButton("Cancel run", () => ({ resume: false })),
  );
  return { updateControls() {} };
}
