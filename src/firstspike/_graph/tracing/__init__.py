"""Tracing turns a torch module into a graph, by recording an ordinary call on made-up values."""
