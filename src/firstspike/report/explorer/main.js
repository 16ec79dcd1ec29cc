// The state that the panels share, and the ways to change it.

const MAX_ZOOM = 1e10; // Beyond it, float64 no longer places a vertex within a small part of a pixel.

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const intoBox = (point, { box }) => point.map((value, axis) => clamp(value, ...box[axis]));
const inBox = (point, page) => intoBox(point, page).every((value, axis) => value === point[axis]);

class Explorer {
  constructor(page) {
    Object.assign(this, { page, state: {}, due: new Set(), address: new Address() });
    this.panels = page.panels.map((panel) => new Panel(panel, page, this.state));
    document.querySelector("main").append(...this.panels.map((panel) => panel.root));
    showTexts(page);
  }

  async start() {
    addEventListener("hashchange", () => this.restore());
    await this.restore();
    for (const panel of this.panels) listenToPointers(panel, this);
    listenToKeys(this);
    listenToControls(this);
    addEventListener("resize", () => this.request("show"));
    addEventListener("pageshow", () => this.request("mark"));
  }

  restore() {
    this.address.forget();
    this.spot = null;
    return this.step(Object.assign(this.state, stateAt(location.hash, this.page)).step);
  }

  // However many events come, each panel does its work once a frame: "show" for a new plane, colouring or size,
  // "move" for a new view, and "mark" for anything less.
  request(work) {
    if (!this.due.size) requestAnimationFrame(() => this.frame());
    this.due.add(work);
  }

  frame() {
    const { state, due } = this, work = ["show", "move"].find((one) => due.has(one));
    due.clear();
    if (this.shown === undefined) return;
    // Only a held point is described while it is out of view.
    if (!state.held && !this.inView(state.point)) state.point = this.aim();
    state.cross = this.byKeys ? this.aim() : null;
    showControls(this);
    for (const panel of this.panels) {
      if (work) panel[work]();
      panel.present();
    }
    this.address.keep(addressOf(state, this.page));
    document.body.ariaBusy = this.shown !== state.step;
  }

  async step(wanted) {
    const step = (this.state.step = clamp(wanted, 0, this.page.steps.length - 1));
    document.body.ariaBusy = true;
    const planes = await Promise.all(this.panels.map((panel) => panel.load(step)));
    if (step !== this.state.step) return;
    this.shown = step;
    this.panels.forEach((panel, k) => (panel.plane = planes[k]));
    this.request("show");
  }

  inView(point) {
    return this.panels[0].projection().shows(point);
  }

  // Where keys and buttons act: the spot last zoomed into or steered to, or else the held point, or else the
  // middle. It is never out of view.
  aim() {
    const { view, point, held } = this.state;
    return [this.spot, held && point].find((one) => one && this.inView(one)) ?? [view.x, view.y];
  }

  aimAt(spot) {
    this.spot = spot;
    if (!this.state.held) this.state.point = spot;
  }

  useKeys(byKeys) {
    if (byKeys === Boolean(this.byKeys)) return;
    this.byKeys = byKeys;
    if (byKeys) this.aimAt(this.aim());
    this.request("mark");
  }

  point(point, held) {
    Object.assign(this.state, inBox(point, this.page) ? { point, held } : { held: false });
    if (held) this.spot = null;
    this.request("mark");
  }

  letGo() {
    this.spot = this.aim();
    this.point(this.byKeys ? this.spot : this.state.point, false);
  }

  // Magnify by `factor`, and bring what is at the pixel `from` to the pixel `to`.
  drag(panel, from, to, factor) {
    const { view } = this.state, zoom = clamp(view.zoom * factor, 1, MAX_ZOOM);
    const grabbed = panel.projection().toPlane(from), found = panel.projection({ ...view, zoom }).toPlane(to);
    const [x, y] = intoBox([view.x, view.y].map((value, axis) => value + (grabbed[axis] - found[axis])), this.page);
    this.state.view = zoom === 1 && factor < 1 ? wholeView(this.page) : { x, y, zoom };
    if (factor === 1 && from.some((value, axis) => value !== to[axis])) this.spot = null;
    else this.aimAt(intoBox(grabbed, this.page));
    this.request("move");
  }

  // By a share of the map's height. The aim goes to the middle, from where it can reach all of the box.
  pan(direction, share) {
    const [panel] = this.panels, stride = share * panel.projection().height;
    this.drag(panel, [0, 0], direction.map((sign) => sign * stride), 1);
    this.aimAt([this.state.view.x, this.state.view.y]);
  }

  zoom(factor) {
    const [panel] = this.panels, aim = this.aim(), pixel = panel.projection().toPixel(aim);
    this.drag(panel, pixel, pixel, factor);
    this.aimAt(aim);
  }

  goToPoint() {
    const { view, point: [x, y] } = this.state;
    [this.state.view, this.spot] = [{ ...view, x, y }, null];
    this.request("move");
  }

  reset() {
    [this.state.view, this.spot] = [wholeView(this.page), null];
    this.aimAt(this.aim());
    this.request("move");
  }
}

function fail(error) {
  Object.assign(byId("error"), { hidden: false, textContent: `This browser cannot show the page: ${error}` });
}

addEventListener("error", ({ error }) => fail(error));
globalThis.explorer = new Explorer(JSON.parse(byId("data").textContent));
explorer.start().catch(fail);
