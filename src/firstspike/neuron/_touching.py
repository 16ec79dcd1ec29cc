"""How close a potential must come to its threshold to touch it.

A potential that peaks exactly at its threshold fires there. With quantised weights that happens on whole
regions of inputs, where rounding would otherwise decide between a spike and none. So a potential that is
within a small margin of its threshold when a spike arrives has reached it, and the neuron fires at that
arrival. All other crossings are computed with the threshold itself. A neuron without negative weights has
no peaks, so a kernel may leave its margin out.
"""


def touching_margin(itemsize: int) -> float:
    """The margin as a share of the threshold, for floats of this many bytes.

    It is 16 last places of a float32 and 1,024 of a float64, which leaves room for the rounding that the
    arrival times bring with them from earlier layers.
    """
    return 2.0**-42 if itemsize == 8 else 2.0**-19
