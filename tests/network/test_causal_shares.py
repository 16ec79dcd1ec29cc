import pytest
import torch

import firstspike as fs


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("options", [{}, {"deadline": 0.8}, {"tau_mem": 1.0}, {"delays": True}])
def test_shares_are_those_of_the_causal_sets(options, pruned):
    layer, x = fs.SpikeLayer(9, 5, signed=True, **options), torch.rand(20, 9).round(decimals=1)
    layer.weight.data[:, 0] *= not pruned
    x[x > 0.85] = torch.inf
    (causal,) = fs.causal_sets(layer, x)
    assert fs.causal_shares(layer, x) == [pytest.approx(causal.sum() / 20 / layer.weight.count_nonzero())]
