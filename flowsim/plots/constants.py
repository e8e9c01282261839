"""A certificate: the PL ratio or a game's modulus along a line, over what is proved of it."""

import numpy as np
from matplotlib.axes import Axes

from flowsim.core.arguments import checks_keywords
from flowsim.plots.columns import is_wide
from flowsim.plots.style import INK, axes_or_new, label, legend, required
from flowsim.results.certificate import Certificate


@checks_keywords()
def plot_certificate(certificate: Certificate, ax: Axes | None = None) -> Axes:
    """On the line from the solution through the tightest point."""
    required(certificate, Certificate, "ratio", "certify")
    ax, (steps, ratios) = axes_or_new(ax), certificate.profile.T
    proved, seen, point = certificate.constants["mu"]
    title = "modulus" if "mu1" in certificate.constants else "PL ratio ‖g‖² / 2(f − f*)"
    ax.plot(steps, np.where(np.isfinite(ratios), ratios, np.nan), color="#0072B2")
    place = np.linalg.norm(point - certificate.solution)
    ax.plot(place, seen, "o", color="#D55E00", label=f"least seen: {seen:.6g}")
    if proved is not None:
        ax.axhline(proved, color=INK, linestyle="--", linewidth=1, label=f"proved: {proved:.6g}")
    if seen > 0 and is_wide(ratios):
        ax.set_yscale("log")
    label(ax, certificate.setup, "distance from the solution, towards the tightest point", title)
    legend(ax, title=f"μ {certificate.region}"[:60], title_fontsize="small")
    return ax
