// Mouse and touch on a map, as calls to the explorer. Positions are pixels of the map's bitmap.

const MOUSE_PIXELS = 6; // A press that ends within so many pixels of its start is a click or a tap.
const FINGER_PIXELS = 16;
const WHEEL_PIXELS = [1, 30, 300]; // For each unit in which a browser may report a turn.

function listenToPointers(panel, explorer) {
  const map = panel.part(".map"), pressed = new Map();
  let isDrag = false;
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
  // A click lets go anywhere. A finger cannot hover, so its tap moves the held point, and lets go only on that point.
  const letsGo = (event) => {
    const [x, y] = position(event), [heldX, heldY] = panel.projection().toPixel(explorer.state.point);
    const near = Math.hypot(x - heldX, y - heldY) < FINGER_PIXELS * devicePixelRatio;
    return explorer.state.held && (event.pointerType === "mouse" || near);
  };

  map.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    explorer.useKeys(false);
    map.setPointerCapture(event.pointerId);
    isDrag = pressed.size > 0;
    pressed.set(event.pointerId, position(event));
  });
  map.addEventListener("pointermove", (event) => {
    explorer.useKeys(false);
    if (!pressed.has(event.pointerId)) {
      if (!explorer.state.held) explorer.point(pointed(event), false);
      return;
    }
    const before = grip(), [x, y] = position(event), byMouse = event.pointerType === "mouse";
    const moved = Math.hypot(x - before.middle[0], y - before.middle[1]) / devicePixelRatio;
    isDrag ||= moved > (byMouse ? MOUSE_PIXELS : FINGER_PIXELS);
    if (!isDrag) return;
    pressed.set(event.pointerId, [x, y]);
    // While the whole plane is in view, one finger scrolls the page.
    if (event.pointerType === "touch" && pressed.size === 1 && explorer.state.view.zoom === 1) return;
    const after = grip();
    explorer.drag(panel, before.middle, after.middle, after.spread / before.spread);
  });
  map.addEventListener("pointerup", (event) => {
    const start = pressed.get(event.pointerId);
    if (!pressed.delete(event.pointerId) || isDrag) return;
    explorer.point(panel.projection().toPlane(start), !letsGo(event));
    if (event.pointerType === "mouse" || !explorer.state.held) return;
    // On a small screen the details lie below the map. They are scrolled to once they have been written.
    requestAnimationFrame(() => panel.part(".where").scrollIntoView({ block: "nearest" }));
  });
  map.addEventListener("pointercancel", (event) => pressed.delete(event.pointerId));
  map.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      explorer.useKeys(false);
      // A pinch on a touchpad comes as small turns with the control key.
      const turn = event.deltaY * WHEEL_PIXELS[event.deltaMode] * (event.ctrlKey ? 4 : 1);
      explorer.drag(panel, position(event), position(event), 2 ** (-turn / 250));
    },
    { passive: false },
  );
}
