// One network's map, with its axes and legend. All panels show the same view and the same point.

const QUICK_PAINT_MS = 12;
const SETTLE_MS = 120;

class Panel {
  constructor({ name, samples, planes }, page, state) {
    Object.assign(this, { name, samples, packed: planes, page, state, unpacked: [], paintMs: 0, size: [500, 500] });
    this.root = byId("panel").content.firstElementChild.cloneNode(true);
    this.details = new Details(this.part("aside"), page, state);
    this.part(".name").textContent = name;
    // The map has the box's proportions, so that a view shows the same window on any screen.
    this.root.style.cssText = `--aspect: ${page.aspect}; --left: ${AXES.left}px; --bottom: ${AXES.bottom}px`;
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  load(step) {
    const k = Math.min(step, this.packed.length - 1);
    return (this.unpacked[k] ??= unpack(this.packed[k]).then((fields) => new Plane(fields)));
  }

  projection({ x, y, zoom } = this.state.view) {
    const { box, aspect } = this.page, { width, height } = this.part(".map").getBoundingClientRect();
    // On paper the map is not laid out, and the window stays that of the screen.
    if (width && height) this.size = [width, height];
    const [columns, rows] = this.size.map((size) => Math.max(1, Math.floor(size * devicePixelRatio)));
    const across = zoom * Math.min(columns, rows / aspect), [xSpan, ySpan] = box.map(([low, high]) => high - low);
    return new Projection(x, y, across / xSpan, (across * aspect) / ySpan, columns, rows);
  }

  // After a change of plane, colours or size.
  show() {
    const { plane } = this, { title, entries } = legend(plane, this.page, this.state);
    this.part(".count").textContent = `${plane.count.toLocaleString("en")} region${plane.count === 1 ? "" : "s"}`;
    this.part(".legend-title").textContent = title;
    this.part(".legend").replaceChildren(...entries.map(legendElement));
    const now = this.projection();
    this.overview = this.painted(this.projection(wholeView(this.page)));
    this.latest = this.overview.projection.equals(now) ? this.overview : this.painted(now);
  }

  // After a change of view. If painting is slow, the last bitmaps are moved until the view is at rest.
  move() {
    const repaint = () => {
      this.settling = null;
      this.latest = this.painted(this.projection());
    };
    clearTimeout(this.settling);
    if (this.paintMs < QUICK_PAINT_MS) repaint();
    else this.settling = setTimeout(() => (repaint(), this.present()), SETTLE_MS);
  }

  painted(projection) {
    const started = performance.now();
    const bitmap = bitmapOf(paint(this.plane, projection, paintStyle(this.plane, this.page, this.state, devicePixelRatio)));
    this.paintMs = performance.now() - started;
    return { projection, bitmap };
  }

  // After any change. Map and marks share a canvas, so that the browser's "Save image" has both.
  present() {
    const { plane, samples, details, state: { point, held, cross, coloring } } = this;
    const now = this.projection(), dot = devicePixelRatio;
    this.part(".map").classList.toggle("whole", this.state.view.zoom === 1);
    details.show(plane, now.shows(point));
    const marks = { rings: details.rings, onWhite: coloring === "layer", samples, point, held, cross };
    const paintings = this.settling ? [this.latest, this.overview] : [this.latest];
    drawMap(onScreen(this.part(".picture"), now.width, now.height), now, dot, marks, paintings);
    const context = onScreen(this.part(".axes"), now.width + AXES.left * dot, now.height + AXES.bottom * dot);
    context.setTransform(dot, 0, 0, dot, AXES.left * dot, 0);
    drawAxes(context, this.page, now, dot, plane.coordinates);
  }
}

function wholeView({ box }) {
  const [x, y] = box.map(([low, high]) => (low + high) / 2);
  return { x, y, zoom: 1 };
}

// Stretched to a layout's fraction of a pixel, a canvas would blur.
function onScreen(canvas, width, height) {
  const context = cleared(canvas, width, height);
  for (const side of ["width", "height"]) canvas.style[side] = `${canvas[side] / devicePixelRatio}px`;
  return context;
}
