"""The response without a leak."""
