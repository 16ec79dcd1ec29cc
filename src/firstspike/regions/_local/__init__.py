"""The regions near a sample: the one that holds it, and how many lie around it."""
