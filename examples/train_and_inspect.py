"""Train a spiking classifier on 8 × 8 digits, save it, and look at how it decides."""

import firstspike as fs
from firstspike import lab

data = lab.load_data("digits")
trained = lab.train(data, lab.Architecture(widths=(64,)), lab.Recipe(epochs=15))
print(f"test accuracy: {trained.accuracy:.1%}")

fs.save(trained.network, "digits.safetensors")
network = fs.load("digits.safetensors")

first, second = data.test.x[:2]
(causal,) = fs.causal_sets(network, first)
print(f"a neuron hears {causal.sum(-1).float().mean():.0f} of its 64 inputs before it fires")
print(f"regions between two test images: {fs.regions.line(network, first, second).count:,}")
print(f"the first decision survives a jitter of {float(fs.jitter_radius(network, first[None])[0]):.3f}")
