"""What is particular to the regions on a rectangle of a plane."""
