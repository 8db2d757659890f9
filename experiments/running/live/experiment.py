"""An experiment with no end of its own, which takes more traffic and new settings as it runs."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from importlib import import_module
from itertools import count
from typing import Any

from experiments.running.packet_experiment import PacketExperiment
from experiments.scenario import checks
from experiments.scenario.class_checks import check_classes
from experiments.scenario.device_settings import device_settings
from experiments.scenario.entries import Context, Workload
from experiments.scenario.limits import check_size
from experiments.scenario.overrides import apply
from experiments.scenario.plan import Plan
from experiments.scenario.schema import Config
from experiments.scenario.traffic_settings import with_traffic
from experiments.scenario.validation import validate
from experiments.support.errors import InputError
from experiments.workloads.traffic import Traffic
from fabric.backends.live.retuning import retune
from fabric.cluster.errors import NoRouteError
from fabric.engine.clock import Failure
from fabric.network.sample import Sample
from fabric.settings.settings import Settings
from protocols.wire.packet import PRIORITIES

ADJUSTABLE_TABLES = ("ecn", "pfc")
# Imported before the clock starts, which would otherwise lose that time at the first collective.
_NEEDED_BY_COLLECTIVES = ("experiments.workloads.collectives.traffic", "numpy.random", "ml_dtypes")


def check_guests_stay_out(entry: Workload, guest_hosts: Collection[str]) -> None:
    hosts = {name for pair in entry.host_pairs() for name in pair} if guest_hosts else set()
    if entry.enabled and (taken := sorted(hosts & set(guest_hosts))):
        raise InputError(
            f"traffic.{entry.name}: uses {taken[0]}, whose port belongs to a virtual machine; leave it out"
        )


def _with_entry(settings: Settings, wanted: Settings, name: str) -> Settings:
    """Returns the settings with a new entry's transport, controller and DSCPs, as `wanted` has them."""
    own = wanted.by_traffic[name]
    if own.transport.cls.is_lossy and settings.small_queues is None:
        raise InputError(
            f"traffic.{name}.transport: this fabric's switches were set up without UET; "
            "open it with --set nic.transport=uet, or with such traffic in its scenario"
        )
    by_traffic, dscps = settings.by_traffic | {name: own}, settings.dscps | {name: wanted.dscps[name]}
    return replace(settings, by_traffic=by_traffic, dscps=dscps)


def _use_of_queues(settings: Settings) -> object:
    """Returns what a switch's queues take from the traffic: trimming, small limits, and marks toward hosts."""
    return settings.trimmable, settings.small_priorities, [settings.marks(each, True) for each in range(PRIORITIES)]


class LiveExperiment(PacketExperiment):
    open_ended = True

    def __init__(self, plan: Plan, guest_hosts: Collection[str]) -> None:
        super().__init__(replace(plan, warnings=list(plan.warnings)))
        for name in _NEEDED_BY_COLLECTIVES:
            import_module(name)
        if plan.config.stop_time is not None:
            self.plan.warnings.append("stop_time: has no effect in live mode, where you end the session")
        self.guest_hosts = guest_hosts
        self.first_failure: str | None = None
        self.given_up: set[Traffic] = set()
        self.cut_short = False  # by a signal
        self._tuned = plan.config

    def _on_traffic_ended(self, now: int) -> None:
        """Does nothing, since the fabric stays up."""

    def _on_stop_time(self, now: int) -> None:
        """Does nothing, since the user decides when a session ends."""

    def _on_time_limit(self, now: int) -> None:
        """Does nothing, since the user decides when a session ends."""

    def running(self) -> list[Traffic]:
        return [each for each in self.traffic if each.ended_at is None and each not in self.given_up]

    def note_failure(self, failure: Failure) -> None:
        self.network.record(failure.time, "failure", "", failure.cause)
        self.first_failure = self.first_failure or failure.cause
        self.given_up.update([each for each in self.traffic if each.name == failure.traffic] or self.traffic)

    def _validated(self, tables: dict[str, Any]) -> Config:
        return validate(Config, {"topology": self.plan.config.topology.model_dump(exclude_none=False)} | tables)

    def add_traffic(self, table: Mapping[str, Any]) -> str:
        """Starts a `[[traffic]]` table, whose `start` counts from now, and returns its name."""
        plan, layout, now = self.plan, self.network.layout, self.clock.now
        taken, kind = {entry.name for entry in plan.config.traffic}, str(table["kind"])
        names = (kind if number == 1 else f"{kind}-{number}" for number in count(1))
        (entry,) = self._validated({"traffic": [{"name": next(n for n in names if n not in taken), **table}]}).traffic
        entry = entry.model_copy(update={"start": entry.start + now})
        if not entry.enabled:
            raise InputError(f"traffic.{entry.name}.enabled: traffic that is started cannot be switched off")
        context = Context(
            plan.config.seed, plan.settings, layout, plan.files, list(plan.config.traffic), list(plan.choices)
        )
        checks.check_workload(entry, context)
        checks.check_repeats(context.traffic)
        entry, config = context.traffic[-1], plan.config.model_copy(update={"traffic": context.traffic})
        if entry.linked_hosts():
            raise InputError(f"traffic.{entry.name}: flows that wait for each other must be in the scenario itself")
        check_size(config, plan.shape.extent())
        check_guests_stay_out(entry, self.guest_hosts)
        self._check_routes(entry)
        config, wanted = self._settled(config, context)
        before, running = self.network.settings, self.running()
        settings = _with_entry(plan.settings, wanted, entry.name)
        self.plan = replace(plan, config=config, settings=settings, choices=context.choices)
        self.network.settings = _with_entry(before, wanted, entry.name)
        try:
            with self.blaming_plugins():
                traffic = self.install(entry)
                self.cluster.open_deferred()
        except InputError:
            self.plan = plan  # so that the saved scenario does not have what was refused
            self.network.settings = before
            raise
        after = self.network.settings
        if after.small_queues is not None and _use_of_queues(after) != _use_of_queues(before):
            ecn = self._tuned.ecn.model_copy(update={"pmax": wanted.ecn.pmax})
            self._tuned = self._tuned.model_copy(update={"ecn": ecn})
            retune(self.network, replace(after, ecn=wanted.ecn, qos=wanted.qos, small_queues=wanted.small_queues))
        self.link_background(entry, traffic, running)
        self._watch(traffic)
        self.network.record(now, "traffic-started", "", f'"{entry.name}"')
        return entry.name

    def _settled(self, config: Config, context: Context) -> tuple[Config, Settings]:
        """Returns the scenario with its new plug-ins' tables, and the settings that a run of it would have."""
        tuned = config.model_copy(update={name: getattr(self._tuned, name) for name in ADJUSTABLE_TABLES})
        tuned, settings, _ = device_settings(tuned, self.network.layout, self.plan.files)
        tuned, settings = with_traffic(tuned, settings, context)
        return config.model_copy(update={"cc": tuned.cc, "nic": tuned.nic}), settings

    def _check_routes(self, entry: Workload) -> None:
        """Refuses traffic without a route before anything is built, since half of an entry cannot be taken back."""
        network, layout = self.network, self.network.layout
        for src, dst in sorted(entry.host_pairs()) if network.dead else ():
            try:
                for near, far in layout.port_pairs(src, dst):
                    network.trace(near, far)
                    network.trace(far, near)
            except NoRouteError as error:
                raise InputError(f"traffic.{entry.name}: {error}; bring a link up first") from None

    def _watch(self, traffic: Traffic) -> None:
        """Adds its senders to the time series, as idle up to now."""
        sampler = self.sampler
        senders = self.senders_of(traffic)[: self.plan.config.series.senders - len(sampler.senders)]
        idle = Sample(0, [], senders, sampler.variables)
        sampler.senders.extend(senders)
        for sample in sampler.samples:
            sample.sent_bytes.extend(idle.sent_bytes)
            sample.allowed_rate.extend(idle.allowed_rate)
            sample.window.extend(idle.window)
            sample.variables.extend(idle.variables)

    def tunable(self) -> dict[str, Any]:
        return {name: getattr(self._tuned, name).model_dump(exclude_none=False) for name in ADJUSTABLE_TABLES}

    def adjust(self, overrides: Mapping[str, Any]) -> None:
        for key in overrides:
            if key.partition(".")[0] not in ADJUSTABLE_TABLES or "." not in key:
                raise InputError(f"{key}: only the keys of [ecn] and [pfc] can change while the fabric runs")
        checked = self._validated(apply(self.tunable(), overrides))
        config = self._tuned.model_copy(update={name: getattr(checked, name) for name in ADJUSTABLE_TABLES})
        config, new, choices = device_settings(config, self.network.layout, self.plan.files)
        settings = replace(self.network.settings, ecn=new.ecn, pfc=new.pfc, marker=new.marker)
        check_classes(settings, self.network.layout)
        checks.check_switches(settings, self.network.layout)
        self.plan = replace(self.plan, choices=self.plan.choices + choices)
        retune(self.network, settings)
        self._tuned = config
        self.network.record(self.clock.now, "set", "", " ".join(f"{key}={value}" for key, value in overrides.items()))

    def conclude(self, cpu_seconds: float) -> None:
        self.sampler.finish(self.clock.now)
        self.end_time, self.engine_cpu_seconds = self.clock.now, cpu_seconds
        if self.first_failure is not None:
            self.status, self.cause = "failed", self.first_failure
        else:
            self.status = "interrupted" if self.cut_short or self.running() else "complete"
