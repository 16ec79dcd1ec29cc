"""Tell rising from falling chirps by the timing of their events."""

import torch

import firstspike as fs
from firstspike import lab
from firstspike.report.spikes import spike_figure

torch.manual_seed(0)
BANDS = torch.linspace(0, 1, 12)[:, None]


def chirp(falls: bool) -> torch.Tensor:
    """A made-up spectrogram `[bands, frames]` of any length, in which a tone sweeps through all bands."""
    pitch = torch.linspace(-0.3, 1.3, int(torch.randint(30, 60, ())))
    loudness = (-(((BANDS - (1 - pitch if falls else pitch)) / 0.15) ** 2)).exp()
    return loudness + 0.05 * torch.randn_like(loudness)


names = ["rising", "falling"] * 150
events = fs.delta_code([chirp(name == "falling") for name in names], step=0.25, interval=0.01)
data = lab.load_data((events, names))
print(data)

trained = lab.train(data, lab.Architecture((16,), "all-spiking"))
print(f"test accuracy: {trained.accuracy:.1%}")

sample = data.test.x[0]
spike_figure(trained.network, sample).savefig("spikes.png")
print(f"the first decision withstands a jitter of {fs.jitter_radius(trained.network, sample).item():.4f} s")
