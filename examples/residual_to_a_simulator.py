"""Train a residual all-spiking module of your own on images, save it, and run it in snnTorch."""

import torch
from torch import nn

import firstspike as fs
from firstspike import lab


class SpikingResNet(nn.Module):
    def __init__(self, colours: int, width: int, classes: int) -> None:
        super().__init__()
        self.code = fs.LatencyCode()
        self.stem = fs.SteadyConv2d(colours, width, 3, padding=1, lag=3)
        self.pool = fs.FirstSpikePool2d(2)
        self.block = fs.SpikeResidual(
            fs.SteadyConv2d(width, width, 3, padding=1),
            fs.SteadyConv2d(width, width, 3, padding=1),
        )
        self.widen = fs.SteadyConv2d(width, 2 * width, 3, padding=1)
        self.first_of_each_channel = fs.GlobalFirstSpikePool2d()
        self.classes = fs.SteadyLayer(2 * width, classes, length=0.15)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        t = self.pool(self.stem(self.code(images)))
        t = self.widen(self.block(t))
        return self.classes(self.first_of_each_channel(t))


torch.manual_seed(0)
data = lab.load_data("digits")  # for CIFAR-10, take 3 colours, a width of 64, and flip=True
recipe = lab.Recipe(epochs=5, batch_size=32)
trained = lab.train(data, SpikingResNet(1, 16, data.classes), recipe)
print(f"with exact times: {trained.accuracy:.1%}")

fs.save(trained.network, "resnet.safetensors", input_shape=(1, 8, 8))
network, x = fs.load("resnet.safetensors"), data.test.x[:20]
print("causal inputs by layer:", *(f"{share:.0%}" for share in fs.causal_shares(network, x)))

export = fs.to_nir(network)
export.save("resnet.nir")
stimulus = export.stimulus(x)
replay = export.replay(stimulus, "snntorch")
print(f"in {stimulus.steps:,} steps of snnTorch: {replay.agreeing} of {len(x)} decisions agree")
