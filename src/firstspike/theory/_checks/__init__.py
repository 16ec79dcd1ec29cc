"""The checks behind `verify`. They reach the theory only through its public names."""
