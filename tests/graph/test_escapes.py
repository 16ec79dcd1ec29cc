"""Code may check and log the values that it gets, but never branch on them, whatever it is called."""

import logging
import math
import sys

import numpy as np
import pytest
import torch
from torch import nn

from firstspike.network import describe

logger = logging.getLogger(__name__)


class Steered(nn.Module):
    """Doubles its output where the function says so."""

    def __init__(self, decide):
        super().__init__()
        self.decide = decide

    def forward(self, x):
        return 2 * x.relu() if self.decide(x) else x.relu()


def by_a_function_named_log(x):
    flags = []
    log = flags.append
    log(5 < x[0, 0].item() < 5.001)
    return flags[0]


def behind_two_conditions(x):
    if x[0, 0] > 5:
        assert x[0, 0] > 4
        return bool(x[0, 0] < 5.001)
    return False


def by_catching(x):
    try:
        assert x[0, 0] != 5
    except AssertionError:
        return True
    return False


def behind_what_torch_refuses(x):
    return (x[0, 0] == 5) and torch.multinomial((x == 5).double(), 1).shape


# No made-up input meets any of these conditions.
RARE = {
    "bool": lambda x: x[0, 0] == 5,
    "item": lambda x: x[0, 0].item() == 5,
    "arithmetic": lambda x: abs(round(x[0, 0].item() * 2, 3) - 10) < 1e-9,
    "math": lambda x: math.isclose(x[0, 0].item(), 5),
    "float": lambda x: float(x[0, 0]) == 5,
    "int": lambda x: int(x[0, 0]) == 5,
    "set": lambda x: x[0, 0].item() in {5.0},
    "list": lambda x: [False, True][(x == 5).sum().clamp(max=1).item()],
    "tolist": lambda x: 5 in x.tolist()[0],
    "numpy": lambda x: (x.numpy() == 5).any(),
    "asarray": lambda x: (np.asarray(x.numpy()) == 5).any(),
    "contains": lambda x: 5 in x,
    "equal": lambda x: torch.equal(x, torch.full_like(x, 5)),
    "mask": lambda x: x[x == 5].mul(2).shape[0],
    "sum of a mask": lambda x: x[x == 5].sum() > 1,
    "nonzero": lambda x: any(True for _ in (x == 5).nonzero()),
    "size": lambda x: len(torch.zeros((x == 5).sum().item())),
    "named log": by_a_function_named_log,
    "nested": behind_two_conditions,
    "caught": by_catching,
    "torch refuses": behind_what_torch_refuses,
}


@pytest.mark.parametrize("decide", RARE.values(), ids=RARE)
def test_a_rare_branch_is_refused(decide):
    assert (
        Steered(decide)(
            torch.full((1, 2), 5.0005 if decide in (by_a_function_named_log, behind_two_conditions) else 5.0)
        ).min()
        >= 10
    )
    with pytest.raises(ValueError, match=r"line \d+ of test_escapes.py.*branch on the data"):
        describe(Steered(decide), [2])


def stop(x):
    if not x.isfinite().all():
        sys.exit("overflow")


def complain(x):
    if (missing := x.isnan().sum().item()) > 0:
        raise ValueError(f"{missing:d} values are missing, at {x.isnan().nonzero()}")


def tell(x):
    if x.max() > 3:
        print("large:", x.max().item(), x.tolist(), x)


HARMLESS = {
    "any name": lambda x: (lambda text: None)(
        f"{x.mean().item():.3f} {round(x.max().item(), 2)} {x.min():e}"
    ),
    "logging": lambda x: logger.warning("%.3f %d %s", x.mean().item(), (x > 0).sum().item(), x.max()),
    "conditional print": tell,
    "exit": stop,
    "masked statistics": lambda x: print(x[x > 0].mean().item(), x[x > 9]),
    "collected": lambda x: [].append((x.detach().cpu().numpy(), 0.5 + x.sum().item())),
    "message": complain,
}


@pytest.mark.parametrize("look", HARMLESS.values(), ids=HARMLESS)
def test_checks_and_logs_are_read_past(look):
    factory = logging.getLogRecordFactory()
    assert [one.kind for one in describe(Steered(look), [2]).layers] == ["relu"]
    assert logging.getLogRecordFactory() is factory


def test_there_is_a_limit_to_the_conditions():
    with pytest.raises(ValueError, match="too many conditions"):
        describe(Steered(lambda x: not [bool(one > 0) for one in x[0]]), [12])


def test_reading_leaves_no_hook_behind():
    network = nn.Sequential(nn.Linear(2, 2), Steered(RARE["float"]))
    with pytest.raises(ValueError, match=r"layer 1 .*use \.item\(\)"):
        describe(network, [2])
    assert not any(one._forward_hooks or one._forward_pre_hooks for one in network.modules())
