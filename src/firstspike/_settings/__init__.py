"""The settings of training. The command line builds its options from them, so nothing here imports torch."""
