"""Follow two measures of a network's regions through your own training loop, and plot them."""

import torch
from matplotlib.figure import Figure

import firstspike as fs

torch.manual_seed(0)
data = fs.lab.load_data("digits")
x, labels = data.train.x, data.train.labels
network = fs.classifier(64, [12, 6], 10, calibration=x)
optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
accuracies, patterns, local = [], [], []


def measure():
    network.eval()
    accuracies.append(100 * (network(data.test.x).argmax(1) == data.test.labels).float().mean().item())
    patterns.append(fs.regions.pattern_counts(network, x))
    # The squares depend on the seed and not on the weights, so each epoch sees the same ones.
    local.append(fs.regions.local_counts(network, data.test.x[:32], radius=0.2).mean)
    network.train()


measure()
for _ in range(12):
    for batch in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(x[batch]), labels[batch]).backward()
        optimizer.step()
    measure()

figure = Figure(figsize=(11, 3.2), layout="constrained")
left, middle, right = figure.subplots(1, 3)
left.plot(accuracies)
left.set(xlabel="epoch", ylabel="test accuracy (%)")
middle.plot([one.by_layer for one in patterns], label=patterns[0].layers)
middle.set(xlabel="epoch", ylabel=f"distinct patterns in {len(x):,} samples")
middle.legend()
right.plot(local)
right.set(xlabel="epoch", ylabel="regions around a test sample")
figure.savefig("regions-during-training.png", dpi=150)
print(f"test accuracy: {accuracies[-1]:.1f}%")
print(f"patterns by layer: {patterns[0].by_layer.tolist()} before, {patterns[-1].by_layer.tolist()} after")
print(f"regions around a sample: {local[0]:.1f} before, {local[-1]:.1f} after")
