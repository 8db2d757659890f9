"""Plots each trial's objective against its paused time, or in the flow model against its number."""

from pathlib import Path

from experiments.reporting.style import colour, plot
from experiments.tools.tuning.search import Search


def draw_trade_off(search: Search, path: Path) -> None:
    goal, (given, *trials), winner = search.goal, search.candidates, search.winner()
    groups = (
        (
            "within the limits" if goal.has_limits else "trials",
            [each for each in trials if goal.allows(each.score)],
            "o",
            22,
            colour(0),
        ),
        ("beyond them", [each for each in trials if not goal.allows(each.score)], "x", 22, "#888888"),
        ("as given", [given], "s", 60, "black"),
        ("best", [winner] if winner else [], "*", 170, colour(1)),
    )
    title, x_label = "What each trial gained, and what it paused", "most paused port (% of the time)"
    if not goal.has_limits:
        title, x_label = "What each trial gained", "trial (number)"
    numbers = {id(each): number for number, each in enumerate(search.candidates)}
    with plot(path, title, x_label, goal.label, y_column=goal.column) as axes:
        for name, own, marker, size, shade in groups:
            if ys := [each.score.mean for each in own if each.score.mean]:
                xs = [numbers[id(x)] if x.score.paused is None else x.score.paused for x in own if x.score.mean]
                axes.scatter(xs, ys, size, shade, marker=marker, label=name, clip_on=False)
        if goal.has_limits:
            axes.axvline(goal.max_paused, color="#555555", linestyle="--", linewidth=0.8, label="limit")
        axes.figure.legend(loc="upper left", ncols=5, frameon=False, borderpad=0, borderaxespad=0)
        axes.set_ylim(0, None)
        axes.grid(axis="y")
