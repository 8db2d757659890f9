"""Chooses what a comparison's colours stand for: controllers if they differ, else algorithms, else its last column."""

from dataclasses import replace

from experiments.reporting.line_styles import NEUTRAL, LineStyle, distinguish, nth_style, style_of
from experiments.reporting.study_tables import class_names, naming_columns, results_by_folder, run_name
from experiments.results.files import Row
from experiments.results.reading import StudyResult


class StudyStyles:
    def __init__(self, study: StudyResult) -> None:
        results, columns = results_by_folder(study), naming_columns(study)
        rows = [row for row in study.runs if row["folder"]]
        last = {row["folder"]: run_name(row, columns[-1:]) for row in rows}
        controllers = {folder: str(result.scenario["cc"]["name"]) for folder, result in results.items()}
        algorithms = {folder: own.collectives[0]["algorithm"] for folder, own in results.items() if own.collectives}
        self._names = last
        if len(set(controllers.values())) > 1:
            labels = class_names(controllers.values()) | {"none": "no congestion control"}
            self._names = {folder: labels.get(name, name) for folder, name in controllers.items()}
            self._styles = {folder: style_of(name) for folder, name in controllers.items()}
            for row in _baselines(study, rows, controllers):
                self._names[row["folder"]], self._styles[row["folder"]] = row["case"], NEUTRAL
        elif len(set(algorithms.values())) > 1:
            self._names = last | algorithms
            self._styles = {
                folder: style_of(algorithms[folder]) if folder in algorithms else NEUTRAL for folder in last
            }
        elif len(values := {name: n for n, name in enumerate(dict.fromkeys(last.values()))}) > 1:
            self._styles = {folder: nth_style(values[name]) for folder, name in last.items()}
        else:
            self._styles = {folder: style_of(algorithms.get(folder, name)) for folder, name in controllers.items()}
        pairs = {(name, self._styles[folder]) for folder, name in last.items()}
        if len(pairs) == len(set(last.values())) == len(set(self._styles.values())):
            self._names = last  # the user's names, where they match the styles one to one

    def of(self, row: Row) -> LineStyle:
        return self._styles[row["folder"]]

    def lines(self, groups: dict[str, list[Row]]) -> dict[str, LineStyle]:
        return distinguish({name: self.of(rows[0]) for name, rows in groups.items()})

    def areas(self, groups: dict[str, list[Row]]) -> dict[str, LineStyle]:
        """Returns the legend for a bar chart."""
        return {self._names[rows[0]["folder"]]: replace(self.of(rows[0]), hatch="") for rows in groups.values()}


def _baselines(study: StudyResult, rows: list[Row], controllers: dict[str, str]) -> list[Row]:
    """Returns the runs of cases that inherit a controller which another case sets, such as "idle" beside "DCQCN"."""
    chosen = {case["name"]: case.get("set", {}).get("cc.name") for case in study.scenario.get("case", ())}
    return [row for row in rows if not chosen.get(row["case"]) and controllers[row["folder"]] in chosen.values()]
