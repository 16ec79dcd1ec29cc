"""Small ReLU networks in float64, with something in each that conversion must handle."""

import torch
from models import Net, chain
from torch import nn
from torch.nn import functional

IMAGE = 2, 6, 6


def conv(*sizes, **options):
    return nn.Conv2d(*sizes, **options)


def normed(*sizes, **options):
    return nn.Sequential(conv(*sizes, bias=False, **options), nn.BatchNorm2d(sizes[1]))


def mean(x):
    return x.mean((2, 3))


def residual(x, first, a, b, c, d, last):
    x = first((x - 0.5) / 0.3).relu()
    x = (b(a(x).relu()) + x).relu()
    return last(mean((d(c(x).relu()) + functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 1, 1))).relu()))


def projected(x, first, a, b, shortcut):
    x = functional.max_pool2d(first(x).relu(), 3, 1, 1)
    return mean((shortcut(x) + b(a(x).relu())).relu())


def preactivated(x, first, norm, a, other_norm, b, last_norm):
    x = first(x)
    x = x + a(norm(x).relu())
    return mean(last_norm(x - 0.5 * b(other_norm(x).relu())).relu())


def concatenated(x, a, b, norm, c):
    first = a(x).relu()
    x = torch.cat([x, first, b(first).relu()], 1)
    return c(norm(functional.max_pool2d(x, 2)).relu()).relu().flatten(1)


def inverted(x, first, a, b, c):
    x = first(x)
    return mean(functional.relu6(x + c(functional.relu6(4 * b(functional.relu6(9 * a(x)))))))


def upsampled(x, a, b):
    small = a(x).relu()
    return mean(b(torch.cat([functional.interpolate(small, scale_factor=2), x], 1)).relu())


def dense_skips(x, a, b, c):
    x = x.flatten(1)
    first = a(x).relu()
    return torch.cat([c(torch.cat([x, (b(first) - first).relu()], 1)).relu(), first, x[:, :2]], 1)


def blocks():
    return normed(3, 3, 3, padding=1), normed(3, 3, 3, padding=1)


NETWORKS = {
    "residual": lambda: Net(
        residual,
        normed(2, 3, 3, padding=1),
        *blocks(),
        normed(3, 5, 3, 2, 1),
        normed(5, 5, 3, padding=1),
        nn.Linear(5, 3),
    ),
    "projected": lambda: Net(
        projected, conv(2, 3, 3, padding=1), normed(3, 4, 3, 2, 1), normed(4, 4, 3, 1, 1), normed(3, 4, 1, 2)
    ),
    "preactivated": lambda: Net(
        preactivated,
        conv(2, 3, 3),
        *(one for _ in range(2) for one in (nn.BatchNorm2d(3), conv(3, 3, 3, padding=1))),
        nn.BatchNorm2d(3),
    ),
    "concatenated": lambda: Net(
        concatenated, conv(2, 2, 3, padding=1), conv(2, 2, 1), nn.BatchNorm2d(6), conv(6, 2, 2)
    ),
    "inverted": lambda: Net(
        inverted, conv(2, 2, 3, 2), conv(2, 4, 1), conv(4, 4, 3, padding=1, groups=4), conv(4, 2, 1)
    ),
    "upsampled": lambda: Net(upsampled, conv(2, 2, 2, 2), conv(4, 2, 3, padding=1)),
    "dense skips": lambda: Net(dense_skips, nn.Linear(72, 5), nn.Linear(5, 5), nn.Linear(77, 3)),
    "averages": lambda: chain(
        *(conv(2, 3, 3, padding=1), nn.ReLU(), nn.AvgPool2d(3, 2, 1), conv(3, 4, 2), nn.ReLU()),
        *(
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.Linear(4, 4),
            nn.ReLU(),
            nn.Linear(4, 2),
        ),
    ),
    "uneven pools": lambda: chain(
        *(conv(2, 2, 2), nn.ReLU(), nn.AvgPool2d(3, 1, 1, count_include_pad=False), conv(2, 2, 3, padding=1)),
        *(nn.ReLU6(), nn.MaxPool2d(2, ceil_mode=True), nn.AdaptiveMaxPool2d(2), nn.Flatten()),
    ),
    "pooled first": lambda: chain(
        *(nn.MaxPool2d(2, 1), conv(2, 3, 2), nn.MaxPool2d(2), nn.ReLU(), nn.BatchNorm2d(3), nn.Flatten()),
        *(nn.Linear(12, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 3), nn.Softmax(1)),
    ),
    "padded": lambda: chain(
        *(conv(2, 2, 3, padding=2, dilation=2), nn.ReLU(), nn.BatchNorm2d(2), conv(2, 2, (3, 1), 1, (1, 0))),
        *(
            nn.ReLU(),
            nn.ZeroPad2d((0, 1, 0, 1)),
            conv(2, 2, 3, 2),
            nn.ReLU(),
            nn.ZeroPad2d(1),
            nn.MaxPool2d(3, 2),
        ),
        *(conv(2, 2, 3, padding=1, padding_mode="reflect"), nn.Hardtanh(-0.2, 0.2), nn.Flatten()),
    ),
    "signals": lambda: chain(
        *(nn.Flatten(2), nn.Conv1d(2, 3, 5, 2, 2), nn.BatchNorm1d(3), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Conv1d(3, 2, 3), nn.ReLU(), nn.AvgPool1d(2), nn.Flatten(), nn.Linear(6, 3), nn.ReLU()),
    ),
}


def made(name, seed=0):
    """The network with normalisation that suits `images`, has both signs, and leaves no layer dead."""
    torch.manual_seed(seed)
    network = NETWORKS[name]().double()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            nn.init.normal_(module.weight, 0.5, 1)
            nn.init.normal_(module.bias, 0.2, 0.3)
        elif isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight)
            module.weight.data -= module.weight.data.mean()
    with torch.no_grad():
        for _ in range(20):
            network(images(20))
    return network.eval()


def images(count):
    return torch.rand(count, *IMAGE, dtype=torch.float64)
