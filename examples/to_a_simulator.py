"""Train an all-spiking network with 4-bit weights, export it to NIR and run the file in snnTorch."""

import torch

import firstspike as fs
from firstspike import lab

data = lab.load_data("digits")
recipe = lab.Recipe(epochs=30, batch_size=64, weight_bits=4, time_step=0.02)
trained = lab.train(data, lab.Architecture((64,), "all-spiking"), recipe)
print(f"with exact times: {trained.accuracy:.1%}")

export = fs.to_nir(trained.network)  # at the time step of training
export.save("digits.nir")

stimulus = export.stimulus(data.test.x)
simulator = fs.deploy.Simulator("digits.nir", "snntorch")  # or "norse"
spikes = torch.stack([simulator(frame) for frame in stimulus.frames()])  # [steps, samples, classes]

first_steps = spikes.argmax(0).float().where(spikes.any(0), torch.inf)
print(f"in {stimulus.steps} steps of snnTorch: {fs.first_spike_accuracy(first_steps, data.test.labels):.1%}")
