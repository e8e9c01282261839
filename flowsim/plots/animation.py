"""The paths of a comparison as a GIF."""

import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from flowsim.core.arguments import InputError
from flowsim.plots.curves import clock_of, plot_tracks, track_of
from flowsim.results.files import FileName, atomic_writer
from flowsim.results.iterates import Curves

_FRAMES = 30


def save_animation(result: Curves, file: FileName, overwrite: bool) -> None:
    """Frames crowd towards the start, where the quickest methods finish."""
    if Path(file).suffix.lower() != ".gif":
        raise InputError(f"an animation must be a .gif file, not {str(file)!r}")
    figure = Figure((4.6, 4), dpi=80, layout="constrained")
    ax = plot_tracks(result, figure.add_subplot(), until=1e300)
    end, frames = max(clock_of(curve)[-1] for curve in result.curves), []
    for until in end * np.linspace(0, 1, _FRAMES) ** 2:
        for line, curve in zip(ax.lines, result.curves, strict=False):
            line.set_data(*track_of(curve, until))
        if (key := ax.get_legend()) is not None:
            key.set(
                title=f"up to {until:.0f}" if end > 20 else f"up to {until:.3g}", loc="lower right"
            )
        figure.savefig(picture := io.BytesIO(), format="png")
        figure.set_layout_engine("none")  # the first frame's layout serves them all
        frames.append(Image.open(picture).convert("RGB").quantize(24, Image.Quantize.FASTOCTREE))
    with atomic_writer(file, overwrite) as stream:
        frames[0].save(stream, "GIF", save_all=True, append_images=frames[1:], duration=120, loop=0)
