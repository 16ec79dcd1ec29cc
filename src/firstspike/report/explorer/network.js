// The forward pass at a point of the plane. As in regions/patterns.py, each value goes with the size of
// the terms that made it, and ties up to rounding are decided as the enumeration decides them.

function forward(network, [x, y]) {
  const { forms, formSizes, rounding } = network;
  const values = new Float64Array(network.nodes), sizes = new Float64Array(network.nodes);
  for (let k = 0; 3 * k < forms.length; k++) {
    values[k] = forms[3 * k] + forms[3 * k + 1] * x + forms[3 * k + 2] * y;
    sizes[k] = formSizes[2 * k] + formSizes[2 * k + 1] * Math.max(Math.abs(x), Math.abs(y));
  }
  const states = [];
  for (const stage of network.stages) {
    const [inputs, inputSizes] = [values, sizes].map((all) => Float64Array.from(stage.sources, (k) => all[k]));
    const [outputs, outputSizes] = [values, sizes].map((all) =>
      all.subarray(stage.firstNode, stage.firstNode + stage.unitNames.length),
    );
    const mask = STAGES[stage.kind](stage, inputs, inputSizes, outputs, outputSizes, rounding);
    if (mask) states.push({ stage, mask, inputs, outputs });
  }
  return states;
}

const STAGES = {
  affine({ weight, bias, biasSizes }, inputs, inputSizes, outputs, outputSizes) {
    for (let unit = 0; unit < outputs.length; unit++) {
      let sum = 0, squares = 0;
      for (let i = 0, k = unit * inputs.length; i < inputs.length; i++, k++) {
        sum += weight[k] * inputs[i];
        squares += (weight[k] * inputSizes[i]) ** 2;
      }
      outputs[unit] = sum + bias[unit];
      outputSizes[unit] = Math.sqrt(squares) + Math.abs(outputs[unit]) + biasSizes[unit];
    }
  },

  relu({ offset }, inputs, inputSizes, outputs, outputSizes, rounding) {
    return Uint8Array.from(inputs, (input, unit) => {
      const size = inputSizes[unit] + Math.abs(offset), on = input + offset > rounding * size;
      if (on) [outputs[unit], outputSizes[unit]] = [input + offset, size];
      return on;
    });
  },

  spike({ weight, threshold, delay, deadline }, inputs, inputSizes, outputs, outputSizes, rounding) {
    const count = inputs.length, causal = new Uint8Array(outputs.length * count);
    const end = deadline ?? Infinity, endSize = Math.abs(deadline ?? 0);
    const byTime = Array.from(inputs.keys()).sort((i, j) => inputs[i] - inputs[j] || 0);
    for (let unit = 0; unit < outputs.length; unit++) {
      const row = unit * count;
      const arrival = (i) => inputs[i] + (delay ? delay[row + i] : 0);
      const size = (i) => inputSizes[i] + (delay ? delay[row + i] : 0);
      const order = byTime.filter((i) => weight[row + i] !== 0 && arrival(i) < end);
      if (delay) order.sort((i, j) => arrival(i) - arrival(j));
      [outputs[unit], outputSizes[unit]] = [end, endSize];
      let slope = 0, magnitude = 0, squares = 0, charge = threshold[unit], chargeSize = threshold[unit];
      for (let k = 0; k < order.length; k++) {
        const i = order[k], w = weight[row + i], more = k + 1 < order.length;
        slope += w;
        magnitude += Math.abs(w);
        charge += w * arrival(i);
        chargeSize += Math.abs(w) * size(i);
        squares += (w * size(i)) ** 2;
        const left = charge - slope * (more ? arrival(order[k + 1]) : end);
        const slack = rounding * (chargeSize + magnitude * (more ? size(order[k + 1]) : endSize));
        // Touching the threshold at an arrival is a spike; at the deadline it is too late.
        if (slope > rounding * magnitude && left <= (more ? slack : -slack)) {
          for (let heard = 0; heard <= k; heard++) causal[row + order[heard]] = 1;
          outputs[unit] = charge / slope;
          outputSizes[unit] = (Math.sqrt(squares) + threshold[unit] + Math.abs(charge)) / slope;
          break;
        }
      }
    }
    return causal;
  },
};
