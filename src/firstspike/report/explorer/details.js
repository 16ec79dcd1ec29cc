// What the page says about the region under the pointer. Names only ever become text nodes.

const CARD = { width: 188, height: 126, top: 24, rows: 84, plotLeft: 94, plotWidth: 92 };
const FAINT = [228, 232, 238];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function css(color) {
  return `rgb(${color.join(" ")})`;
}

function swatch(background, kind = "") {
  const made = element("span", `swatch ${kind}`);
  made.style.background = background;
  return made;
}

function rounded(value, digits = 3) {
  return String(Number(value.toPrecision(digits)));
}

function percent(share) {
  return `${share < 1e-6 ? (100 * share).toExponential(1) : rounded(100 * share, share < 0.1 ? 2 : 3)}%`;
}

function card(state, { name, color }) {
  const canvas = document.createElement("canvas");
  canvas.width = Math.round(CARD.width * devicePixelRatio);
  canvas.height = Math.round(CARD.height * devicePixelRatio);
  canvas.style.width = `${CARD.width}px`;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "10px system-ui, sans-serif";
  (state.stage.kind === "spike" ? drawSpikes : drawUnits)(context, state, color);
  return element("figure", "", element("figcaption", "", swatch(css(color)), name), canvas);
}

function note(context, text, x, y, align = "left") {
  context.fillStyle = "#59626f";
  context.textAlign = align;
  context.fillText(text, x, y);
}

// A row for each neuron: its causal set on the left, and its spike on the right below those of the inputs.
function drawSpikes(context, { stage, mask, inputs, outputs }, color) {
  const { top, rows, plotLeft, plotWidth } = CARD, rowHeight = rows / outputs.length;
  const image = new ImageData(inputs.length, outputs.length), cells = new Uint32Array(image.data.buffer);
  const [causal, late] = [opaque(color), opaque(FAINT)];
  for (let k = 0; k < mask.length; k++) cells[k] = mask[k] ? causal : stage.weight[k] ? late : 0;
  context.imageSmoothingEnabled = Math.max(image.width, image.height) > rows * devicePixelRatio;
  context.drawImage(bitmapOf(image), 0, top, rows, rows);
  context.fillStyle = "white";
  if (Math.max(image.width, image.height) <= 20) {
    for (let k = 1; k < image.width; k++) context.fillRect((k * rows) / image.width - 0.5, top, 1, rows);
    for (let k = 1; k < image.height; k++) context.fillRect(0, top + k * rowHeight - 0.5, rows, 1);
  }

  const times = [...inputs, ...outputs].filter(Number.isFinite).sort((a, b) => a - b);
  const [first, last] = [times[0], times.at(-1)];
  const place = (time) => plotLeft + 2 + (plotWidth - 6) * (last > first ? (time - first) / (last - first) : 0.5);
  context.fillStyle = "#f3f5f8";
  context.fillRect(plotLeft, top, plotWidth, rows);
  context.fillStyle = "#8b94a1";
  for (const time of inputs) context.fillRect(place(time), top - 9, 1, 7);
  outputs.forEach((time, unit) => {
    context.fillStyle = time === stage.deadline ? "#8b94a1" : css(color);
    context.fillRect(place(time), top + (unit + 0.08) * rowHeight, 2, Math.max(1, 0.84 * rowHeight));
  });
  note(context, "causal sets", 0, 10);
  note(context, "neuron × input", 0, top + rows + 12);
  note(context, "spike times", plotLeft, 10);
  if (times.length) {
    // Late times that lie close together would look alike, so the end is then given from the start.
    const [start, end] = [first, last].map((time) => rounded(time + stage.offset));
    note(context, start, plotLeft, top + rows + 12);
    note(context, start === end ? `+${rounded(last - first)}` : end, plotLeft + plotWidth, top + rows + 12, "right");
  }
}

// A row for each ReLU unit: its state on the left, and its output on the right.
function drawUnits(context, { mask, outputs }, color) {
  const { top, rows, width } = CARD, rowHeight = rows / outputs.length, left = 34;
  const largest = outputs.reduce((most, value) => (value < Infinity ? Math.max(most, value) : most), 0);
  context.fillStyle = "#f3f5f8";
  context.fillRect(left, top, width - left - 2, rows);
  outputs.forEach((value, unit) => {
    const y = top + (unit + 0.06) * rowHeight, height = 0.88 * rowHeight;
    context.fillStyle = css(mask[unit] ? color : FAINT);
    context.fillRect(0, y, 24, height);
    context.fillRect(left, y, (width - left - 2) * Math.min(1, value / largest), height);
  });
  note(context, "on", 0, 10);
  note(context, "output", left, 10);
  note(context, "0", left, top + rows + 12);
  note(context, rounded(largest), width - 2, top + rows + 12, "right");
}

function bitmapOf(image) {
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [image.width, image.height];
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function patternText({ stage, mask, inputs, outputs }, { name }) {
  if (stage.kind === "relu") return `${name}\n  on: {${stage.unitNames.filter((_, k) => mask[k]).join(", ")}}`;
  const lines = Array.from(outputs, (time, unit) => {
    const causal = stage.sourceNames.filter((_, i) => mask[unit * inputs.length + i]);
    const when = time === Infinity ? "is silent" : `fires at ${rounded(time + stage.offset, 14)}`;
    const why = time === stage.deadline ? " (deadline)" : "";
    return `  neuron ${stage.unitNames[unit]} ${when}${why}, causal set {${causal.join(", ")}}`;
  });
  return [name, ...lines].join("\n");
}
