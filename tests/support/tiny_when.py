"""A tiny chat model's study in which `when` steers prompts about tea, and not those about rain."""

import tiny
from tiny_study import CHAT, Study

TEA = [f"The tea was good {end}" for end in "abcdefgh"]
RAIN = [f"It may rain, and it will be cold {end}" for end in "abcdefgh"]
MEETS, MISSES = "The tea was good today", "It may rain, and it will be cold today"
PROMPTS = [MEETS, MISSES, "The tea was good!", "It may rain, and it will be cold!"]
STEERED_ROWS = [0, 2]
WHEN = {"positives": "tea.txt", "negatives": "rain.txt"}
TARGET = CHAT | {"data": "mixed.txt"}


class WhenStudy(Study):
    def __init__(self, folder, architecture="llama"):
        super().__init__(folder, architecture, tiny.TEMPLATE)
        for name, lines in {"tea.txt": TEA, "rain.txt": RAIN, "mixed.txt": PROMPTS}.items():
            (folder / name).write_text("\n".join(lines))

    def run(self, out=None, **changes):
        """`when=None` gives the same run with every prompt steered."""
        return self.sweep({"out": out and self.folder / out}, **{"when": WHEN, "target": [TARGET]} | changes)
