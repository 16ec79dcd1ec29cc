import sys
from dataclasses import replace

import pytest
import torch
from torch import distributed, multiprocessing

from firstspike.lab import Architecture, Ranks, Recipe, train, yin_yang

SMALL = Architecture((8, 8), dropout=0.1)
RECIPE = Recipe(epochs=3, batch_size=33, input_dropout=0.1)


class Stop(Exception):
    pass


def one_rank(index, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", (folder / "meeting").as_uri(), rank=index, world_size=2)
    data, ranks, seen = yin_yang(200, 50), Ranks(index, 2), []
    whole = train(data, SMALL, RECIPE, ranks=ranks, on_epoch=lambda epoch, _: seen.append(epoch.number))
    assert seen == ([] if index else [1, 2, 3])
    assert ranks.agree(repr([value.tolist() for value in whole.network.state_dict().values()]))

    average, steps = Ranks.average, iter(range(8))

    def interrupted(*arguments):
        if next(steps, None) is None:
            raise Stop
        return average(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Ranks, "average", interrupted)
        with pytest.raises(Stop):
            train(data, SMALL, RECIPE, checkpoint=folder / "run", ranks=ranks)
    resumed = train(data, SMALL, RECIPE, checkpoint=folder / "run", ranks=ranks)
    assert (resumed.resumed_after, resumed.history) == (1, whole.history)
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)

    distributed.barrier()
    for recipe, name in [(replace(RECIPE, seed=index), "other"), (RECIPE, ["run", "elsewhere"][index])]:
        with pytest.raises(ValueError, match="different states"):
            train(data, SMALL, recipe, checkpoint=folder / name, ranks=ranks)
    distributed.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names Linux's loopback interface")
def test_two_ranks_stay_equal_resume_bit_for_bit_and_notice_a_mismatch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    multiprocessing.start_processes(one_rank, (tmp_path,), 2, start_method="fork")
    assert len(list(tmp_path.glob("*.checkpoint"))) == 1


def test_each_rank_needs_two_samples():
    with pytest.raises(ValueError, match="too small for 20 ranks"):
        train(yin_yang(200, 50), SMALL, RECIPE, ranks=Ranks(0, 20))
