"""Each stage keeps a matrix of floats and one of integers, and these constants name their rows.

A row has one meaning, and is indexed by input, by unit, by rank or by slot. A stage touches only the rows
that its kind needs.
"""

(
    # All stages, by input: the form `VALUE + s·SLOPE`, and its size.
    VALUE,
    SLOPE,
    SIZE,
    # All stages, beside each entry of `CHANGED`: by how much that input's form has changed.
    VALUE_CHANGE,
    SLOPE_CHANGE,
    # All stages, by unit or slot: the position at which it must be looked at next.
    DUE,
    # Spiking stages, by unit or slot: the neuron's drain in exponential coordinates.
    DRAIN,
    # Linear and positive stages, by input: the size that it had when it entered the running sums.
    SUMMED_SIZE,
    # Linear and positive stages, by unit: the running sums. A linear stage sums the squares of sizes.
    VALUE_SUM,
    SLOPE_SUM,
    SIZE_SUM,
    WEIGHT_SUM,
    # Linear stages, by unit: `SIZE_SUM` without the terms that have come and gone.
    PRESENT_SQUARES,
    # Positive stages, by input: the numbers 0, 1, 2, ... as floats.
    INPUT_NUMBER,
    # Positive stages, by unit: its margin, how fast that can shrink, and 1 if it has a new form to publish.
    MARGIN,
    SPEED,
    MOVED,
    # Stages that can wait, by input: the form that the running sums have taken in.
    KNOWN_VALUE,
    KNOWN_SLOPE,
    # Signed stages, by rank: the form and size of that arrival.
    SORTED_VALUE,
    SORTED_SLOPE,
    SORTED_SIZE,
    # Signed stages, by slot: how many arrivals are causal, or infinity if the neuron does not fire by itself.
    REACH,
    # Screened stages, by rank: the time to the next arrival, at `s` and at `screened_until`.
    GAP_NOW,
    GAP_THEN,
    # Screened stages, by slot: the threshold, and the sum and the largest of the weights' magnitudes.
    THRESHOLD,
    MAGNITUDE,
    STRONGEST,
    # Screened stages, by slot: the form and size of the spike, and the key by which slots are sorted.
    SPIKE_VALUE,
    SPIKE_SLOPE,
    SPIKE_SIZE,
    SORT_KEY,
    # Stages that skip neurons, by slot: 1 if the neuron is skipped.
    SKIPPED,
    # Stages that skip neurons, by input: a time, and how far the input may drift from it.
    CENTRE,
    ALLOWED_DRIFT,
    # Stages that skip neurons, by rank: the allowed drift of all inputs that may arrive before the next rank.
    DRIFT_SUM,
    ROW_COUNT,
) = range(37)

(
    # All stages: the inputs that have changed since the stage last ran.
    CHANGED,
    # Positive stages, by input: the number of causal sets that hold it.
    LISTENERS,
    # Signed stages, by slot: the neuron that lies there.
    NEURON_IN_SLOT,
    LIST_COUNT,
) = range(4)
