"""Each stage keeps a matrix of floats and one of integers, and these constants name their rows.

A row has one meaning, and is indexed by input, by unit, by rank or by slot. A stage touches only the rows
that its kind needs.
"""

(
    # All stages, by input: the form `VALUE + s·SLOPE`, and its size.
    VALUE,
    SLOPE,
    SIZE,
    # All but linear stages, by unit or slot: the position at which it must be looked at next.
    DUE,
    # Hinges and maxima, by tile: the earliest of its `DUE`.
    TILE_DUE,
    # Hinges, by unit: 1 if it is on and −1 if not, and the factor on its input.
    SIDE,
    FACTOR,
    # Linear stages and those that can wait, by input: the form that the running sums have taken in.
    KNOWN_VALUE,
    KNOWN_SLOPE,
    # Linear and positive stages, by input: the size that it has in the running sums.
    SUMMED_SIZE,
    # Linear and tracked stages, by unit: the sum of the squares of the weighted sizes.
    SQUARE_SUM,
    # Linear stages, by unit: `SQUARE_SUM` without the terms that have come and gone.
    PRESENT_SQUARES,
    # Linear stages, by input: its weight, if its tile feeds a tile of units one to one.
    ONLY_WEIGHT,
    # Positive and tracked stages, beside each entry of `CHANGED`: the change of its form.
    VALUE_CHANGE,
    SLOPE_CHANGE,
    # Spiking stages, by unit or slot: the neuron's drain in exponential coordinates.
    DRAIN,
    # Positive and tracked stages, by unit: the running sums over its causal inputs.
    VALUE_SUM,
    SLOPE_SUM,
    SIZE_SUM,
    WEIGHT_SUM,
    # Positive stages, by input: the numbers 0, 1, 2, ... as floats.
    INPUT_NUMBER,
    # Positive stages, by unit: its margin, how fast that can shrink, and 1 if it has a new form to publish.
    MARGIN,
    SPEED,
    MOVED,
    # Signed stages, by rank: the form and size of that arrival.
    SORTED_VALUE,
    SORTED_SLOPE,
    SORTED_SIZE,
    # Signed stages, by slot: how many arrivals are causal, or infinity if the neuron does not fire by itself.
    REACH,
    # Screened stages, by rank: the time to the next arrival, at `s` and at `screened_until`.
    GAP_NOW,
    GAP_THEN,
    # Screened and tracked stages, by slot: the threshold, and the sum and the largest of all `|weight|`.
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
    # Tracked stages, by rank: where it swaps with the rank before. By tile of ranks: the earliest of those.
    NEXT_SWAP,
    TILE_NEXT_SWAP,
    # Tracked stages, beside each entry of `CHANGED`: the slope and the size that the input had.
    EARLIER_SLOPE,
    EARLIER_SIZE,
    # Tracked stages, by unit: the sum of `|weight|` over its causal inputs, and the wear of its sums.
    MAGNITUDE_SUM,
    WEAR,
    # Tracked stages, by unit: its certificate, whose margin is `MARGIN_AT_ZERO − s·RISE_SPEED`, and its end.
    GUARD_TIME,
    MARGIN_AT_ZERO,
    RISE_SPEED,
    EXPIRY,
    # Tracked stages, by unit: 1 if it must be solved, and up to where its last solution holds.
    MUST_SOLVE,
    SOLVED_UNTIL,
    ROW_COUNT,
) = range(54)
KINK_ROW_COUNT, LINEAR_ROW_COUNT = FACTOR + 1, ONLY_WEIGHT + 1
"""Stages without neurons can be very large, so their matrices end after the last row that they need."""

(
    # Positive and tracked stages: a list of inputs that have changed.
    CHANGED,
    # All but positive stages: one bit for each input, which is set if it has changed since the stage ran.
    MARKS,
    # Linear stages and hinges, four for each tile of units: the stages that read it whole, and where.
    TILE_READER,
    TILE_READ_AT,
    # Linear stages: one bit for each input, which is set if it begins a bundle.
    BUNDLE_STARTS,
    # Linear stages, by tile of inputs: the first of the units that it feeds one to one, or −1.
    FIRST_UNIT_FED,
    # Linear stages, by tile of units: the number of updates since it was summed anew.
    TILE_UPDATES,
    # Positive stages, by input: the number of causal sets that hold it.
    LISTENERS,
    # Signed stages, by slot: the neuron that lies there.
    NEURON_IN_SLOT,
    # Tracked stages, by input: its rank.
    RANK,
    LIST_COUNT,
) = range(11)
