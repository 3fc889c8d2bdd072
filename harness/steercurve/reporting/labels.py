"""Labelling points so that no label covers another label, a point or, where it can be helped, a line.

adjustText does a similar job, but it takes about three times as long and leaves some labels on top of points.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from steercurve.reporting.style import GREY, INK

GAPS = (3.5, 6.0, 12.0, 18.0)  # points from the marker's centre to the label's edge
LEADER_GAP = 12.0  # from here on, a line joins the two
LINE_PENALTY = 10.0  # crossing a line is as bad as being this many points further away
ANGLES = np.radians([135, 315, 90, 270, 45, 225, 180, 0, 112, 292, 68, 248, 158, 338, 22, 202])


@dataclass(frozen=True)
class Label:
    text: str
    x: float
    y: float
    colour: str = INK


def place_labels(axes: Axes, labels: Sequence[Label]) -> None:
    """Place labels in order, leaving out any that has no room. The figure's layout must be fixed already."""
    obstacles = _Obstacles(axes)
    to_data = axes.transData.inverted().transform
    for label in labels:
        text = axes.text(label.x, label.y, label.text, size=6.5, color=label.colour, ha="center", va="center", zorder=9)
        anchor = axes.transData.transform((label.x, label.y))
        spot = obstacles.take_spot(text.get_window_extent(), anchor)
        if spot is None:
            text.remove()
            continue
        box, gap = spot
        text.set_position(tuple(to_data(box.get_points().mean(axis=0))))
        if gap >= LEADER_GAP:
            axes.plot(*to_data([anchor, np.clip(anchor, box.min, box.max)]).T, color=GREY, linewidth=0.4, zorder=1.9)


class _Obstacles:
    """What is on some axes already, in pixels."""

    def __init__(self, axes: Axes) -> None:
        self.frame, self.point = axes.bbox, axes.figure.dpi / 72
        self.strokes: list[Path] = []
        self.taken: list[Bbox] = []
        for line in axes.lines:
            corners = line.get_transform().transform(line.get_xydata())
            if line.get_linestyle() != "None":
                self.strokes.append(Path(corners))
            if line.get_marker() != "None" and line.get_zorder() >= 2:  # not the faint dots in the background
                radius = (line.get_markersize() / 2 + 0.5) * self.point
                self.taken += [Bbox([at - radius, at + radius]) for at in corners if np.isfinite(at).all()]
        self.markers = np.array([box.get_points().mean(axis=0) for box in self.taken])
        bars = [bar for bars in axes.collections if isinstance(bars, LineCollection) for bar in bars.get_segments()]
        self.strokes += [Path(axes.transData.transform(bar)) for bar in bars if len(bar)]

    def take_spot(self, box: Bbox, anchor: np.ndarray) -> tuple[Bbox, float] | None:
        """Where to move a box that is centred on its point, and how far that is."""
        best, least = None, np.inf
        for gap in GAPS:
            for direction in np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]):
                distance = gap * self.point + np.array(box.size) / 2 / np.abs(direction).max()
                moved = box.translated(*direction * distance)
                if gap < least and self._is_free(moved) and (gap >= LEADER_GAP or self._is_nearest(moved, anchor)):
                    penalty = gap + LINE_PENALTY * sum(line.intersects_bbox(moved, False) for line in self.strokes)
                    if penalty < least:
                        best, least = (moved, gap), penalty
        if best:
            self.taken.append(best[0].padded(self.point))
        return best

    def _is_free(self, box: Bbox) -> bool:
        return self.frame.contains(*box.min) and self.frame.contains(*box.max) and not box.count_overlaps(self.taken)

    def _is_nearest(self, box: Bbox, anchor: np.ndarray) -> bool:
        """A label that is closer to another point would be read as that point's."""
        points = np.vstack([anchor, self.markers])
        distances = np.linalg.norm(points - np.clip(points, box.min, box.max), axis=1)
        return bool(distances[0] <= distances.min() + 0.01)
