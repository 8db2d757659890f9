"""One run, validated and ready to build."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from experiments.scenario import checks
from experiments.scenario.class_checks import check_classes
from experiments.scenario.device_settings import device_settings
from experiments.scenario.entries import Context
from experiments.scenario.fidelity import check_flow_model_can_run, flow_model_warnings
from experiments.scenario.inputs import InputFiles
from experiments.scenario.limits import RunSize, check_size
from experiments.scenario.names import respelled, speller
from experiments.scenario.registry import Choice
from experiments.scenario.schema import Config, Storage
from experiments.scenario.topologies.base import Shape
from experiments.scenario.traffic_settings import with_traffic
from experiments.scenario.validation import validate
from experiments.scenario.warnings import warnings_about
from experiments.support.errors import InputError
from experiments.support.user_code import describe, last_place, short_name
from fabric.settings.settings import Settings
from protocols.queueing import RED
from protocols.units import SIZE, TIME
from topologies.layout import Layout
from topologies.storage import add_front_end, add_shared_storage

NO_TRAFFIC = "traffic: there is none, or none is enabled, so nothing will be sent"


@lru_cache(maxsize=4)
def _layout(shape: Shape, storage: Storage, delay: int) -> Layout:
    cabling = shape.cabling()
    if storage.nodes:
        checks.check_room_for_storage(cabling)
        if storage.network == "shared":
            add_shared_storage(cabling, storage.nodes, storage.rate, delay)
        else:
            add_front_end(cabling, storage.nodes, storage.rate, storage.host_rate, delay)
    return Layout(cabling)


@dataclass(frozen=True)
class Plan:
    config: Config
    shape: Shape
    settings: Settings
    files: InputFiles
    choices: list[Choice]
    warnings: list[str]
    size: RunSize  # as it is estimated
    originals: dict[str, str] = field(default_factory=dict)  # in a study: the user's own file for each of its copies

    @property
    def has_traffic(self) -> bool:
        return any(entry.enabled for entry in self.config.traffic)

    def blame_plugin(self, error: BaseException) -> str | None:
        """Returns an error's message with its place in the user's plug-ins, or None if the run has no plug-in."""
        return self._with_originals(describe(error, self._plugin_files)) if self._plugin_files else None

    def place_in_plugin(self, error: BaseException) -> str:
        """Returns the file and line at which an exception left the user's plug-ins, or "" if it was in none."""
        return self._with_originals(last_place(error, self._plugin_files))

    @property
    def _plugin_files(self) -> list[Path]:
        return list(dict.fromkeys(choice.file for choice in self.choices if choice.file))

    def _with_originals(self, message: str) -> str:
        for copy, original in self.originals.items():
            message = message.replace(str((self.files.folder / copy).resolve()), original)
        return message

    @property
    def layout(self) -> Layout:
        return _layout(self.shape, self.config.storage, self.config.topology.delay)

    def document(self) -> dict[str, Any]:
        """Returns the scenario with its defaults filled in. "auto" stays where the value differs from port to port."""
        document: dict[str, Any] = self.config.model_dump(exclude_none=False)
        layout, settings = self.layout, self.settings
        small, kinds = settings.small_queues, {each in settings.small_priorities for each in settings.data_priorities}
        thresholds = {
            settings.ecn.thresholds(rate, small.thresholds(rate) if small and is_small else None)
            for rate in {link.rate for link in layout.links}
            for is_small in kinds or {False}
        }
        for key, values in zip(("kmin", "kmax"), zip(*thresholds, strict=True), strict=True):
            if len(set(values)) == 1 and issubclass(settings.marker.cls, RED):
                document["ecn"][key] = SIZE.format(values[0])
        if len(timeouts := {own.timeout for own in settings.in_use}) == 1:
            document["nic"]["timeout"] = TIME.format(timeouts.pop())
        ports = {len(layout.ends[host]) for host in layout.hosts}
        if settings.nic.qps is None and len(ports) == 1:
            document["nic"]["qps"] = ports.pop()
        for name in ("traffic", "port", "qos", "fault"):
            document[name] = [
                {key: value for key, value in entry.items() if value is not None} for entry in document[name]
            ]
        return dict(
            self.files.pointing_at_copies(
                {key: value for key, value in document.items() if value not in ("", [], None)}
            )
        )


def make_plan(document: dict[str, Any], folder: Path) -> Plan:
    config = validate(Config, document)
    files = InputFiles(folder)
    topology, shape = config.topology.resolve(files, config.seed)
    check_size(config, shape.extent())  # before the layout, which can take long to build
    layout = _layout(shape, config.storage, topology.delay)
    spell = speller(layout.ends)
    pins = [respelled(path, ("src", "dst", "via"), spell) for path in config.path]
    own_table = (topology.model_extra or {}).get(name := short_name(topology.kind), {})
    if own_table and name == topology.kind:
        raise InputError(f"topology.{name}: unknown key; a built-in kind has its keys straight in [topology]")
    fabric = Choice(type(topology), {}, "topology", "topology", topology.kind, name, own_table, None)
    config = config.model_copy(update={"topology": fabric.filled(topology, "kind"), "path": pins})
    config, settings, choices = device_settings(config, layout, files)
    choices.append(fabric)
    context = Context(config.seed, settings, layout, files, choices=choices, fidelity=config.fidelity)
    for entry in config.traffic:
        checks.check_workload(entry, context)
    checks.check_repeats(context.traffic)
    checks.check_pinned_paths(settings, layout)
    faults = [checks.checked_fault(fault, context, f"fault.{number}") for number, fault in enumerate(config.fault)]
    settings = replace(settings, one_way_rates=context.one_way_rates)
    config = config.model_copy(update={"traffic": context.traffic, "fault": faults})
    config, settings = with_traffic(config, settings, context)
    check_classes(settings, layout)
    checks.check_switches(settings, layout)
    size = check_size(config, shape.extent(), layout)
    if config.fidelity == "flow":
        check_flow_model_can_run(config, settings, layout)
    warnings = (flow_model_warnings if config.fidelity == "flow" else warnings_about)(config, settings, layout)
    return Plan(config, shape, settings, files, choices, [*warnings, *context.warnings], size)
