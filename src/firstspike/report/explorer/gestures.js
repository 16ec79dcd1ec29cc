// Mouse, touch and keys on a map, as calls to the explorer. Positions are pixels of the map's bitmap.

const DRAG_PIXELS = 4;
const WHEEL_PIXELS = [1, 30, 300]; // For each unit in which a browser may report a turn.
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

function listen(panel, explorer) {
  const map = panel.part(".map"), pressed = new Map();
  let travelled = 0;
  const position = (event) => {
    const { left, top } = map.getBoundingClientRect();
    return [(event.clientX - left) * devicePixelRatio, (event.clientY - top) * devicePixelRatio];
  };
  const grip = () => {
    const [first, second = first] = pressed.values();
    const middle = first.map((value, axis) => (value + second[axis]) / 2);
    return { middle, spread: Math.hypot(first[0] - second[0], first[1] - second[1]) || 1 };
  };
  const pointed = (event) => panel.projection().toPlane(position(event));

  map.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    map.setPointerCapture(event.pointerId);
    travelled = pressed.size ? Infinity : 0;
    pressed.set(event.pointerId, position(event));
  });
  map.addEventListener("pointermove", (event) => {
    if (!pressed.has(event.pointerId)) {
      if (!explorer.state.held) explorer.point(pointed(event), false);
      return;
    }
    const before = grip();
    pressed.set(event.pointerId, position(event));
    const after = grip();
    travelled += Math.hypot(...after.middle.map((value, axis) => value - before.middle[axis]));
    explorer.drag(panel, before.middle, after.middle, after.spread / before.spread);
  });
  map.addEventListener("pointerup", (event) => {
    if (pressed.delete(event.pointerId) && travelled < DRAG_PIXELS * devicePixelRatio) {
      explorer.point(pointed(event), event.pointerType === "touch" || !explorer.state.held);
    }
  });
  map.addEventListener("pointercancel", (event) => pressed.delete(event.pointerId));
  map.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      // A pinch on a touchpad comes as small turns with the control key.
      const turn = event.deltaY * WHEEL_PIXELS[event.deltaMode] * (event.ctrlKey ? 4 : 1);
      explorer.drag(panel, position(event), position(event), 2 ** (-turn / 250));
    },
    { passive: false },
  );
}

function listenToKeys(explorer) {
  document.addEventListener("keydown", (event) => {
    const { state, panels } = explorer, { key, target } = event;
    const onControl = target.matches("input, select, button, summary");
    if (event.ctrlKey !== event.altKey || event.metaKey || (onControl && (key in ARROWS || key === "Enter"))) return;
    if (key in ARROWS) {
      const stride = panels[0].projection().height / 8;
      explorer.drag(panels[0], [0, 0], ARROWS[key].map((sign) => sign * stride), 1);
    } else if (key === "+" || key === "=") explorer.zoom(2);
    else if (key === "-") explorer.zoom(1 / 2);
    else if (key === "0") explorer.zoom(0);
    else if (key === "[" || key === "]") explorer.step(state.step + (key === "]" ? 1 : -1));
    else if (key === "Enter") explorer.point([state.view.x, state.view.y], true);
    else if (key === "Escape") explorer.point(state.point, false);
    else return;
    event.preventDefault();
  });
}
