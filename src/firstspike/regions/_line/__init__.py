"""What is particular to the regions on a segment."""
