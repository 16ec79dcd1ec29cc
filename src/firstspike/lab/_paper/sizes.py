"""How large the experiments are."""

from dataclasses import dataclass

Widths = tuple[int, ...]

GRADUAL = (256, 256, 256, 128, 128, 128, 64, 64)
MORE_GRADUAL = (512, 256, 256, 128, 128, 64, 64, 64)
MAX_SEEDS = 100


@dataclass(frozen=True)
class Size:
    """The sizes of the experiments. The defaults are the paper's, except for the numbers of lines."""

    seeds: int = 5
    lines: int = 10
    """The lines for each seed, where a network has one layer and no negative spiking weights."""
    costly_lines: int = 1
    """The lines for each seed in the depth series and for Init 4."""
    widths: Widths = (16, 32, 64, 128, 256, 512)
    depths: Widths = (1, 2, 3, 4, 5, 6, 7, 8)
    shrink: int = 1
    """The widths of the depth series, the training runs and the prediction are divided by this number."""
    epochs: int = 100
    plane_epochs: int = 3
    prediction_epochs: int = 5

    def __post_init__(self) -> None:
        if not 1 <= self.seeds <= MAX_SEEDS:
            raise ValueError(f"seeds must be from 1 to {MAX_SEEDS}, not {self.seeds}")
        for name in ("lines", "costly_lines", "shrink", "epochs", "plane_epochs", "prediction_epochs"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}")

    def shrunk(self, *widths: int) -> Widths:
        return tuple(max(2, width // self.shrink) for width in widths)

    @property
    def shapes(self) -> dict[str, Widths]:
        """The widths of each shape at depth 8. A shallower network has the first of them."""
        constant = {f"constant {width}": (width,) * 8 for width in self.shrunk(64, 128, 256)}
        return constant | {"gradual": self.shrunk(*GRADUAL), "more gradual": self.shrunk(*MORE_GRADUAL)}


FULL = Size()
QUICK = Size(3, 3, 1, (16, 32, 64, 128), (1, 2, 4, 8), shrink=8, epochs=30)
SMOKE = Size(2, 2, 1, (4, 8), (1, 2), shrink=32, epochs=2, plane_epochs=1, prediction_epochs=1)
