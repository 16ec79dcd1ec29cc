// What each colouring paints, and the legend that says so. The page and the saved picture both show it.

const LEGEND_CLASSES = 20;

// `dot` is the number of the bitmap's pixels to one of the page.
function paintStyle(plane, page, state, dot) {
  const [low, high] = sizeRange(plane, page);
  const classColors = page.classColors.map(opaque), sizeColors = page.sizeColors.map(opaque);
  const level = (size) => Math.round((sizeColors.length - 1) * (high > low ? (size - low) / (high - low) : 0.5));
  const white = opaque(WHITE), byLayer = state.coloring === "layer";
  const fills = {
    class: (polygon) => classColors.at(plane.classes[polygon]),
    layer: () => white,
    size: (polygon) => sizeColors[level(plane.sizes[plane.regions[polygon]])],
  };
  const layerColor = (edge) => plane.layers[plane.edgeLayers[edge]].color;
  const edges = byLayer
    ? { thickness: 1.2 * dot, cover: 0.55, opacity: 1, color: layerColor }
    : { thickness: 0.9 * dot, cover: 0.3, opacity: 0.55, color: () => INK };
  return { fill: fills[state.coloring], edges: state.edges && edges, boundary: state.boundary && 2 * dot };
}

// Over all steps and panels that measure the same thing, so that a colour always means one size.
function sizeRange({ sizeLabel }, { panels }) {
  const alike = panels.flatMap(({ planes }) => planes).filter((plane) => plane.sizeLabel === sizeLabel);
  const ends = alike.flatMap((plane) => plane.sizeRange);
  return [Math.min(...ends), Math.max(...ends)];
}

// A title and entries. An entry has a `text` after its `colors`, and a scale also has one `before` them.
function legend(plane, page, state) {
  const { title, entries } = LEGENDS[state.coloring](plane, page, state);
  if (state.boundary && plane.boundary.length) entries.push({ kind: "line", colors: [INK], text: "decision boundary" });
  return { title, entries };
}

const LEGENDS = {
  class(plane, page) {
    const total = (shares) => shares.reduce((sum, [, share]) => sum + share, 0);
    const shares = plane.classShares.map((share, k) => [k, share]).filter(([, share]) => share > 0);
    if (plane.classes.includes(-1)) shares.push([-1, 1 - total(shares)]);
    const rest = shares.sort((a, b) => b[1] - a[1]).splice(LEGEND_CLASSES);
    const entries = shares.map(([k, share]) => ({
      kind: "patch", colors: [page.classColors.at(k)], text: `${page.classNames.at(k)}: ${percent(share)}`,
    }));
    if (rest.length) entries.push({ kind: "patch", colors: [WHITE], text: `${rest.length} more: ${percent(total(rest))}` });
    return { title: "The class that wins, and its share of the whole plane", entries };
  },

  layer(plane, page, { edges }) {
    if (!edges) return { title: "Tick “Edges” to see which layer makes each edge", entries: [] };
    const layers = Object.values(plane.layers), title = "The layer whose state changes across each edge";
    if (layers.length > page.namedLayers) return { title, entries: [scale(layers.map(({ color }) => color), 1, layers.length)] };
    return { title, entries: layers.map(({ name, color }) => ({ kind: "line", colors: [color], text: name })) };
  },

  size(plane, page) {
    const title = `Each region's ${plane.sizeLabel}${page.steps.length > 1 ? ", on one scale for all steps" : ""}`;
    const [low, high] = sizeRange(plane, page), { sizeColors } = page;
    const only = { kind: "patch", colors: [sizeColors[Math.round((sizeColors.length - 1) / 2)]], text: sizeText(low) };
    return { title, entries: [high > low ? scale(sizeColors, low, high) : only] };
  },
};

function scale(colors, low, high) {
  return { kind: "ramp", colors, before: sizeText(low), text: sizeText(high) };
}

function legendElement({ kind, colors, before = "", text }) {
  const background = colors.length > 1 ? `linear-gradient(90deg, ${colors.map(css)})` : css(colors[0]);
  return element("span", "", before, swatch(background, kind), text);
}
