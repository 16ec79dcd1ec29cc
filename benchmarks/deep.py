"""What a deep all-spiking network costs in hardware: `python -m benchmarks.deep FILE DATA [SAMPLES]`.

`FILE` is from `firstspike train`. The simulator runs the first `SAMPLES` test images, by default 100.
"""

import sys

import torch

import firstspike as fs
from firstspike import lab
from firstspike._modules.hardware import Hardware

_SAMPLES_FOR_SHARES, _SAMPLES_ON_A_GRID, _BATCH = 16, 1000, 100
_TIME_STEPS = (0.008, 0.004, 0.002, 0.001, 0.0005)
_SIMULATOR_STEP = 0.0004


def main(path: str, source: str, simulated: str = "100") -> None:
    torch.set_num_threads(1)
    network, test = fs.load(path), lab.load_data(source).test
    few = test.subset(slice(_SAMPLES_ON_A_GRID))
    print(lab.predict(network, lab.Inputs(source, few.x)).cost)
    shares = fs.causal_shares(network, test.x[:_SAMPLES_FOR_SHARES])
    print("Causal inputs by layer:", *(f"{share:.0%}" for share in shares))
    print(f"Exact times: {lab.accuracy(network, few):.2%} of {len(few):,} images", flush=True)
    for step in _TIME_STEPS:
        with Hardware(time_step=step).running(network), torch.no_grad():
            times = torch.cat([network(x) for x in few.x.split(_BATCH)])
        print(f"Rounded to steps of {step}: {fs.first_spike_accuracy(times, few.labels):.2%}", flush=True)
    export = fs.to_nir(network, _SIMULATOR_STEP)
    stimulus = export.stimulus(test.x[: int(simulated)])
    print(f"snnTorch, {stimulus.steps:,} steps of {export.step:.2g}: {export.replay(stimulus)}")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
