"""The response with one or two finite time constants."""
