"""Rows of figures, each with its target, and whether all are met."""

import math


class Targets:
    def __init__(self) -> None:
        self.all_hold = True

    def cell(self, figure: float, least: float = -math.inf, most: float = math.inf) -> str:
        """Such as "2.4 (2.5) MISSED"."""
        holds = least <= figure <= most
        self.all_hold = self.all_hold and holds
        shown = f"{figure:.3g}" if figure < 1000 else f"{figure:.0f}"
        bounds = [f" ({bound:g})" for bound in (least, most) if math.isfinite(bound)]
        return shown + "".join(bounds) + ("" if holds else " MISSED")


def print_heading(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n| --- |{' --: |' * (len(names) - 1)}", flush=True)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
