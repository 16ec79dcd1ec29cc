// What a panel says about the region at the point.

const SLICE_MS = 6;

class Details {
  constructor(root, page, state) {
    Object.assign(this, { root, page, state, rings: [] });
    this.part("details").addEventListener("toggle", () => this.showPattern());
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  show(plane, inView) {
    const { page, state } = this;
    if (plane !== this.plane || state.point !== this.point) {
      Object.assign(this, { plane, point: state.point, polygon: plane.locate(state.point), rings: [] });
      if (this.polygon >= 0) this.rings = plane.polygonsOf(plane.regions[this.polygon]).map((one) => plane.ring(one));
      this.showPattern();
    }
    this.part(".let-go").hidden = !state.held;
    this.part(".go-to").hidden = !state.held || inView;
    this.part(".outputs").textContent = `Outputs: ${plane.outputs}.`;
    if (this.polygon < 0) return;
    const region = plane.regions[this.polygon], winner = plane.classes[this.polygon];
    const [a, b] = state.point.map((value, axis) => coordinateText(page, axis, value, state.view.zoom));
    const facts = [
      `a = ${a}, b = ${b}${plane.coordinates && ` in ${plane.coordinates}`}`,
      `covers ${percent(plane.shares[region])} of the plane`,
      `${plane.sizeLabel} ${sizeText(plane.sizes[region])}`,
    ];
    this.caption = [`At the red point: ${page.classNames.at(winner)}`, `region ${region}`, ...facts].join(" · ");
    this.part(".summary").replaceChildren(
      swatch(css(page.classColors.at(winner))),
      element("b", "winner", page.classNames.at(winner)),
      element("span", "region", ` · region ${region}`),
      element("span", "held", state.held ? ` · held${inView ? "" : ", out of view"}` : ""),
    );
    this.part(".where").textContent = facts.join(" · ");
  }

  // A large network takes many frames, so it runs in slices, and a newer job takes the place of an older one.
  showPattern() {
    if (!(this.polygon >= 0)) return;
    const job = (this.job = this.patternJob(this.plane, this.polygon, this.point));
    const slice = () => {
      const end = performance.now() + SLICE_MS;
      while (this.job === job && performance.now() < end) if (job.next().done) this.job = null;
      this.root.ariaBusy = Boolean(this.job);
      if (this.job === job) soon(slice);
    };
    slice();
  }

  *patternJob(plane, polygon, point) {
    const { network } = plane;
    // The point may lie on an edge, so the pattern is taken well inside the polygon.
    if (this.inside?.plane !== plane || this.inside.polygon !== polygon) {
      this.inside = { plane, polygon, states: yield* forward(network, plane.centre(polygon)) };
    }
    const values = yield* forward(network, point, 0), figures = [], texts = [];
    for (const layer of network.layers) {
      const reading = readLayer(layer, this.inside.states, values), style = plane.layers[layer.index];
      figures.push(...cards(reading, style));
      if (this.part("details").open) texts.push(patternText(reading, style));
      yield;
    }
    this.part(".cards").replaceChildren(...figures);
    this.part("pre").textContent = texts.join("\n");
  }
}

// After waiting events, and without the delay that browsers add to nested timers.
function soon(task) {
  const { port1, port2 } = new MessageChannel();
  port1.onmessage = () => (port1.close(), task());
  port2.postMessage(null);
}
