// The bar of controls, and the texts around the maps. A control changes the state and is then set from it, so
// the two cannot differ, whatever a browser remembers of a form.

function showTexts({ title, axes, report, steps }) {
  document.title = document.querySelector("h1").textContent = title;
  byId("axes").textContent = axes;
  byId("report").hidden = !report;
  if (report) byId("report").setAttribute("href", report);
  for (const part of document.querySelectorAll(".stepping")) part.hidden = steps.length === 1;
  byId("step").max = steps.length - 1;
}

function listenToControls(explorer) {
  byId("step").addEventListener("input", ({ target }) => explorer.step(target.valueAsNumber));
  for (const [id, property] of [["coloring", "value"], ["edges", "checked"], ["boundary", "checked"]]) {
    byId(id).addEventListener("change", ({ target }) => {
      explorer.state[id] = target[property];
      // Layers are shown by the colours of edges alone.
      if (target.value === "layer") explorer.state.edges = true;
      explorer.request("show");
    });
  }
  byId("zoom-in").addEventListener("click", () => explorer.zoom(2));
  byId("zoom-out").addEventListener("click", () => explorer.zoom(1 / 2));
  byId("reset").addEventListener("click", () => explorer.reset());
  for (const button of document.querySelectorAll(".let-go")) button.addEventListener("click", () => explorer.letGo());
  for (const button of document.querySelectorAll(".go-to")) button.addEventListener("click", () => explorer.goToPoint());
  byId("copy").addEventListener("click", () => copyLink(explorer));
  byId("open-help").addEventListener("click", () => byId("help").showModal());
  byId("save").addEventListener("click", () => savePicture(explorer));

  // Not every browser tells of printing in both ways. The cards are printed too, so their point is always marked.
  const print = () => drawPicture(byId("printed"), explorer, true);
  addEventListener("beforeprint", print);
  matchMedia("print").addEventListener("change", ({ matches }) => (matches ? print() : explorer.request("show")));
}

// The link is shown too, since a browser may refuse the clipboard.
async function copyLink({ state, page }) {
  const link = Object.assign(new URL(location), { hash: addressOf(state, page) }).href;
  const copied = await navigator.clipboard?.writeText(link).then(() => true, () => false);
  byId("copied").textContent = copied ? "Link copied" : "Copy this link";
  byId("link").value = link;
  byId("sharing").showModal();
  byId("link").select();
}

function showControls({ state, page, shown }) {
  byId("step").value = state.step;
  byId("step-name").value = byId("step").ariaValueText = page.steps[shown];
  byId("coloring").value = state.coloring;
  for (const id of ["edges", "boundary"]) byId(id).checked = state[id];
  byId("magnification").value = zoomText(state.view.zoom);
}
