"""What is particular to the regions of a box, a slice or the whole input space."""
