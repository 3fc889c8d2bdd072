"""Labelling points so that no label covers another label, a point or, where it can be helped, a line."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from steercurve.reporting.style import GREY, INK

GAPS = (4.0, 7.0, 12.0, 18.0)  # points from the marker to the label's edge; the larger two get a leader line
ANGLES = np.radians([135, 315, 90, 270, 45, 225, 180, 0, 112, 292, 68, 248, 158, 338, 22, 202])


@dataclass(frozen=True)
class Label:
    text: str
    x: float
    y: float
    colour: str = INK


def place_labels(axes: Axes, labels: Sequence[Label]) -> None:
    """Place labels in order, leaving out any that has no room. The figure's layout must be fixed already."""
    point = axes.figure.dpi / 72
    lines = [Path(line.get_transform().transform(line.get_xydata())) for line in axes.lines]
    markers = [
        Bbox([centre, centre]).padded((line.get_markersize() / 2 + 0.5) * point)
        for line, path in zip(axes.lines, lines, strict=True)
        if line.get_marker() != "None" and line.get_zorder() >= 2
        for centre in np.asarray(path.vertices)
        if np.isfinite(centre).all()
    ]
    strokes = [path for line, path in zip(axes.lines, lines, strict=True) if line.get_linestyle() != "None"]
    taken = [*markers, *(text.get_window_extent() for text in axes.texts)]
    for label in labels:
        text = axes.text(label.x, label.y, label.text, size=6.5, color=label.colour, ha="center", va="center", zorder=9)
        anchor = axes.transData.transform((label.x, label.y))
        spot = _free_spot(text.get_window_extent(), point, axes.bbox, taken, strokes)
        if spot is None:
            text.remove()
            continue
        box, gap = spot
        taken.append(box.padded(point))
        to_data = axes.transData.inverted().transform
        text.set_position(tuple(to_data(box.get_points().mean(axis=0))))
        if gap > GAPS[1]:
            leader = to_data([anchor, np.clip(anchor, box.min, box.max)])
            axes.plot(*leader.T, color=GREY, linewidth=0.4, zorder=1.9)


def _free_spot(box: Bbox, point: float, frame: Bbox, taken: list[Bbox], lines: list[Path]) -> tuple[Bbox, float] | None:
    """Where to move a box that is centred on its point: as near as possible, and across as few lines."""
    spots = []
    for gap in GAPS:
        for direction in np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]):
            shift = direction * gap * point + direction / np.abs(direction).max() * box.size / 2
            moved = box.translated(*shift)
            if frame.contains(*moved.min) and frame.contains(*moved.max) and not moved.count_overlaps(taken):
                crossed = sum(line.intersects_bbox(moved, filled=False) for line in lines)
                if not crossed and not spots:
                    return moved, gap
                spots.append((gap + 10 * crossed, moved, gap))
    return min(spots, key=lambda spot: spot[0])[1:] if spots else None
