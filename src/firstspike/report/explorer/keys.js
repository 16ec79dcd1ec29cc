// The keys. Arrows and Enter belong to whatever has the focus, so they steer only a focused map.

const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOMS = { "+": 2, "=": 2, "-": 1 / 2 };
const STEPS = { "[": -1, "]": 1 };
const TAKES_EVERY_KEY = "select, #link, dialog";

function listenToKeys(explorer) {
  const maps = explorer.panels.map((panel) => panel.part(".map"));
  const aiming = () => {
    if (document.activeElement === document.body) maps[0].focus({ preventScroll: true });
    explorer.useKeys(true);
  };
  document.addEventListener("keyup", ({ key, target }) => key === "Tab" && explorer.useKeys(maps.includes(target)));

  document.addEventListener("keydown", (event) => {
    const { key, target, ctrlKey, altKey } = event, onMap = maps.includes(target);
    // Many keyboards type a bracket with Alt or AltGr. All other such keys are the browser's.
    if (event.metaKey || (ctrlKey && !altKey) || (altKey && !(key in STEPS))) return;
    if (target.closest(TAKES_EVERY_KEY)) return;
    if (key in ARROWS && onMap) {
      aiming();
      explorer.pan(ARROWS[key], event.shiftKey ? 1 / 100 : 1 / 8);
    } else if (key in ZOOMS) {
      aiming();
      explorer.zoom(ZOOMS[key]);
    } else if (key === "Enter" && onMap) {
      aiming();
      explorer.point(explorer.aim(), true);
    } else if (key in STEPS) explorer.step(explorer.state.step + STEPS[key]);
    else if (key === "0") explorer.reset();
    else if (key === "Escape") explorer.letGo();
    else return;
    event.preventDefault();
  });
}
