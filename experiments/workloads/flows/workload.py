"""What the kinds of flows share. A new kind only has to list its flows."""

from abc import abstractmethod
from random import Random
from typing import Literal, Self

from experiments.scenario.entries import Context, Estimate, Workload
from experiments.scenario.schema import Config
from experiments.scenario.topologies.base import Extent
from experiments.support.errors import InputError
from experiments.workloads.flows.estimate import estimate_flows
from experiments.workloads.flows.traffic import FlowSpec, FlowTraffic
from fabric.cluster.cluster import Cluster
from protocols.rc.endpoint import ReliableConnection
from protocols.transport import Endpoint
from protocols.wire.opcodes import READ, SEND, WRITE
from topologies.layout import Layout

_OPERATIONS = {"write": WRITE, "send": SEND, "read": READ}


class Flows(Workload):
    operation: Literal["write", "send", "read"] = "write"

    _flows: list[FlowSpec] | None = None  # is set by `check`

    @property
    def listed(self) -> list[FlowSpec]:
        return self._flows or []

    @abstractmethod
    def list_flows(self, context: Context, random: Random) -> list[FlowSpec]:
        """Returns who sends how much to whom, and when."""

    @abstractmethod
    def estimate_from_keys(self, config: Config, extent: Extent) -> Estimate:
        """Returns its size before its flows are listed."""

    def check(self, context: Context) -> Self:
        checked = self.model_copy()
        checked._flows = self.list_flows(context, Random(f"{context.seed}/{self.kind}/{self.name}"))
        borrowed = context.settings.borrowed_nics(context.layout)
        for host in (host for flow in checked._flows for host in (flow.src, flow.dst) if host in borrowed):
            raise InputError(
                f"traffic.{self.name}: a flow runs between NICs, and with server.nics = {context.settings.server.nics} "
                f"{host} has none of its own; name hosts that have one, such as {borrowed[host]}"
            )
        if self.enabled and not checked._flows:
            context.warnings.append(f"traffic.{self.name}: no flow arrives within its duration")
        return checked

    def estimate(self, config: Config, extent: Extent) -> Estimate:
        if (flows := self._flows) is None:
            return self.estimate_from_keys(config, extent)
        return estimate_flows(flows, self.start, config)

    def install(self, cluster: Cluster, config: Config) -> FlowTraffic:
        return FlowTraffic(
            self.name, cluster, self.listed, _OPERATIONS[self.operation], self.start, config.series.senders
        )

    def senders_in(self, layout: Layout) -> set[str]:
        return {flow.src for flow in self.listed}

    def host_pairs(self) -> set[tuple[str, str]]:
        return {(flow.src, flow.dst) for flow in self.listed}

    def dscps(self) -> set[int]:
        return {flow.dscp for flow in self.listed}

    def picks_links(self) -> bool:
        return any(len(flow.path) > 2 for flow in self.listed)  # a shorter one has only its hosts' links

    def linked_hosts(self) -> set[str]:
        operation = _OPERATIONS[self.operation]
        return {flow.requester(operation) for flow in self.listed if flow.signals or flow.waits_for}

    def transport_in_place_of(self, transport: type[Endpoint]) -> str | None:
        return "rc" if self.operation == "read" and transport is not ReliableConnection else None
