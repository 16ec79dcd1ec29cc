"""Every linear region of your own ReLU model on a plane, and the same function computed with spikes."""

import torch
from torch import nn

import firstspike as fs

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 3))
model = model.double().eval()
samples = 6 * torch.rand(3, 4, dtype=torch.float64) - 3

found = fs.regions.plane_through(model, *samples)
print(f"{found.count:,} regions, of which the smallest has area {found.areas.min():.1e}")
print(f"area of each class: {found.decisions.class_areas.round(2)}")
found.save("regions.npz")

spiking = fs.from_relu(model, box=[[-3, 3]] * 4)
print(f"largest difference from the spiking copy: {(spiking(samples) - model(samples)).abs().max():.1e}")
