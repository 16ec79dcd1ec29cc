"""Run the code of both tutorials and put their pictures in docs/images: `python docs/draw_tutorial.py`."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent
SMALLER = {
    "epochs=30": "epochs=6",
    "epochs=20": "epochs=3",
    "50_000": "5_000",
    ":100]": ":10]",
    "/ 10)": "/ 50)",
}
"""The changes that make the second tutorial small enough for the tests."""


@torch.no_grad()
def race_figure(network: torch.nn.Sequential, image: torch.Tensor) -> Figure:
    """A digit, the spikes that its pixels become, and the output spikes."""
    inputs, outputs = network[0](image).numpy(), network(image).numpy()
    figure = Figure(figsize=(8, 3), layout="constrained")
    digit, pixels, classes = figure.subplots(1, 3, width_ratios=[2, 3, 3])
    digit.imshow(image.reshape(8, 8).numpy(), cmap="gray_r")
    digit.set(title="image", xticks=[], yticks=[])
    pixels.plot(inputs, range(len(inputs)), "|", markeredgewidth=2)
    pixels.set(title="input spikes", xlabel="time", ylabel="pixel")
    classes.plot(outputs, range(len(outputs)), "|", markersize=10, markeredgewidth=2)
    classes.plot(outputs.min(), outputs.argmin(), "o", color="C3", label="first")
    classes.set(title="output spikes", xlabel="time", ylabel="digit", yticks=range(len(outputs)))
    classes.legend(loc="lower left")
    return figure


@contextlib.contextmanager
def pictures_into(folder: Path, prefix: str) -> Iterator[None]:
    """Work in an empty folder, and keep only the pictures."""
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        yield
        for path in Path().glob("*.png"):
            shutil.copy(path, folder / f"{prefix}-{path.name}")


def code_of(page: str) -> str:
    return "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL))


def draw_first(folder: Path) -> None:
    names: dict[str, Any] = {}
    with pictures_into(folder, "tutorial"):
        exec(code_of("tutorial.md"), names)
        race_figure(names["network"], names["data"].test.x[0]).savefig("race.png")


def draw_second(folder: Path, small: bool = False) -> None:
    code = code_of("tutorial-spiking.md")
    for full, smaller in SMALLER.items() if small else ():
        assert full in code, f"the tutorial no longer says {full}"
        code = code.replace(full, smaller)
    with pictures_into(folder, "spiking"):
        exec(code, {})


if __name__ == "__main__":
    draw_first(DOCS / "images")
    draw_second(DOCS / "images")
