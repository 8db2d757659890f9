"""The top level of one run's scenario, and the tables that concern no device."""

from pkgutil import resolve_name
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from experiments.scenario.entries import Fault, Workload
from experiments.scenario.kinds import FAULTS, TOPOLOGIES, USER_TOPOLOGY, WORKLOADS
from experiments.scenario.registry import Registry
from experiments.scenario.topologies.base import Topology
from experiments.scenario.validation import KindError
from experiments.support.user_code import split_reference
from fabric.settings.fields import Count, PositiveTime, Rate, Size, StripeSize, Table, written
from fabric.settings.nccl import NcclTable
from fabric.settings.qos import QosTable
from fabric.settings.tables import (
    SERVER_PRESETS,
    EcnTable,
    LinkTable,
    NicTable,
    PfcTable,
    PinnedPath,
    PortTable,
    ServerTable,
    SwitchTable,
    WatchdogTable,
    WireTable,
)


class Series(Table):
    ports: Count = 12
    """time series are written for this many ports each by peak queue, paused time and bytes sent"""
    senders: Count = 48
    """and for this many queue pairs, taken from each traffic entry in turn, its largest flows first"""


class Limits(Table):
    packets: Annotated[int, Field(ge=1)] = 10**9
    """estimated as the traffic's bytes over the MTU or a smaller `slice`, without ACKs and retransmissions"""
    transfers: Annotated[int, Field(ge=1)] = 10**8
    """flows, each rank's part in each collective, and each GPU's passes of a training step"""
    memory: Size = written("8GiB")
    """estimated from ports, route tables, queue pairs, tensors, packets in flight and rows of results; not from
    queues that grow"""
    ideal_hops: Annotated[int, Field(ge=0)] = 10**6
    """a collective with up to this many packet hops in an iteration is run once more, alone, to give
    [`explain`](explain.md) its ideal time"""


class Storage(Table):
    nodes: Annotated[int, Field(ge=0, le=256)] = 0
    """hosts named `storage0`, ...; traffic uses them only where it names them, or for a [training
    job](training.md)"""
    network: Literal["shared", "front-end"] = "shared"
    """on the fabric's leaves, in each plane; or `"front-end"`, a network of their own"""
    rate: Rate = written("200Gbps")
    """of a storage node's link, and of a GPU's link to the front end"""
    host_rate: Rate = written("50Gbps")
    stripe: StripeSize = written("1MiB")
    """a file's stripes, and how many nodes it spans"""
    stripe_count: Count = 4


def _of_its_kind(registry: Registry) -> PlainValidator:
    """Validates a table with the class that is registered for its `kind`."""

    def validate(table: Any) -> Any:
        if not isinstance(table, dict):
            raise ValueError(f"must be a table, not {table!r}")
        kind = table.get("kind")
        if registry is TOPOLOGIES and split_reference(kind):
            return resolve_name(USER_TOPOLOGY).model_validate(table)
        if kind is None:
            raise KindError(f"is required; the table has only {', '.join(table) or 'nothing'}")
        if not isinstance(kind, str) or kind not in registry:
            raise KindError(f"must be one of {', '.join(map(repr, registry))}, not {kind!r}")
        return registry[kind].model_validate(table)

    return PlainValidator(validate)


_GPUS_OF_A_TRAY = 8  # a larger NVLink domain is a rack of several
_DUMPED = PlainSerializer(lambda table: table.model_dump())


class Config(Table):
    description: str = ""
    """shown in the report"""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1
    """of hashes and other balancing, ECN marks, losses, permutations and tensors"""
    fidelity: Literal["packet", "flow"] = "packet"
    """or `"flow"`, the [flow model](flow-model.md), for real clusters at real sizes"""
    time_limit: PositiveTime = written("10s")
    """in virtual time, and 1000 s in the flow model; a run whose traffic has not ended by then fails"""
    stop_time: PositiveTime | None = None
    """a run whose traffic has not ended by then [stops there](results.md#a-run-that-is-stopped), and is complete"""
    topology: Annotated[Topology, _of_its_kind(TOPOLOGIES), _DUMPED]
    server: ServerTable = written({})
    nccl: NcclTable = written({})
    storage: Storage = written({})
    link: LinkTable = written({})
    switch: SwitchTable = written({})
    ecn: EcnTable = written({})
    pfc: PfcTable = written({})
    watchdog: WatchdogTable = written({})
    port: list[PortTable] = written([])
    qos: list[QosTable] = written([])
    nic: NicTable = written({})
    wire: WireTable = written({})
    cc: dict[str, Any] = written({})  # each controller has its own keys
    series: Series = written({})
    limits: Limits = written({})
    traffic: list[Annotated[Workload, _of_its_kind(WORKLOADS), _DUMPED]] = written([])
    path: list[PinnedPath] = written([])
    fault: list[Annotated[Fault, _of_its_kind(FAULTS), _DUMPED]] = written([])

    @model_validator(mode="before")
    @classmethod
    def _flows_get_longer(cls, table: Any) -> Any:
        is_flow = isinstance(table, dict) and str(table.get("fidelity")).lower() == "flow"
        return {"time_limit": "1000s"} | table if is_flow else table

    @model_validator(mode="before")
    @classmethod
    def _rails_follow_the_server(cls, table: Any) -> Any:
        """A rail topology has a port for each GPU. Where `rails` counts the NICs instead, this adds the idle ones.

        Without spines, only a rail for each GPU and one leaf for each rail can work, so those are the defaults.
        """
        server, topology = (table.get(key) if isinstance(table, dict) else None for key in ("server", "topology"))
        if not (isinstance(topology, dict) and topology.get("kind") == "rail"):
            return table
        server = server if isinstance(server, dict) else {}
        gpus = (SERVER_PRESETS.get(str(server.get("preset")).lower(), {}) | server).get("gpus")
        if "nics" in server and topology.get("rails") == server["nics"] and type(gpus) is int and gpus > 0:
            topology = topology | {"rails": gpus}
        if topology.get("spines") == 0:
            if type(server.get("gpus")) is int and 0 < server["gpus"] <= _GPUS_OF_A_TRAY:
                topology = {"rails": gpus} | topology
            if type(servers := topology.get("servers")) is int and servers > 0:
                topology = {"servers_per_leaf": servers} | topology
        return table | {"topology": topology}

    @property
    def gpus_per_server(self) -> int:
        return self.server.gpus or self.topology.gpus_per_server()
