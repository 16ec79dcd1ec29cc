"""`to_nir` writes these names and numbers, and `load` reads them. Stored files depend on them."""

NO_LEAK = 1e6
"""This time constant in seconds is so long that `1 − dt / tau` is exactly one in float32."""
CLOCK, CURRENT = "_clock", "_current"
"""A node that takes a clock's channel from the input has `CLOCK` in its name, and for a current both."""
PADDING = "_padding"
"""A node with this in its name brings the spikes of a converted convolution's padding."""
WAITING = "_waiting_"
"""A node with this in its name is a stage of a shift register, which delays by one step."""
