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
    """Time series are written for this many ports with the longest queues, as many with the most paused time, and as
    many that sent the most bytes."""
    senders: Count = 48
    """Time series are written for this many queue pairs. They are taken from each traffic entry in turn, beginning with
    its largest flows."""


class Limits(Table):
    packets: Annotated[int, Field(ge=1)] = 10**9
    """The most data packets of a run. The estimate is the traffic's bytes divided by `nic.mtu`, or by `slice` if
    that is smaller. It leaves out acknowledgements and retransmissions."""
    transfers: Annotated[int, Field(ge=1)] = 10**8
    """The most transfers of a run. Each flow counts as one, and so does each rank's part in a collective and each pass
    of a GPU in a training step."""
    memory: Size = written("8GiB")
    """The most memory of a run. The estimate covers ports, route tables, queue pairs, tensors, packets in flight and
    rows of results, but not queues that grow during the run."""
    ideal_hops: Annotated[int, Field(ge=0)] = 10**6
    """If an iteration of a collective has at most this many packet hops, it is run once more alone, to measure [its
    ideal time](explain.md#the-ideal). A larger one is not refused."""


class Storage(Table):
    nodes: Annotated[int, Field(ge=0, le=256)] = 0
    """The number of storage nodes. They are hosts named `storage0` and so on. Only a [training job](training.md), or
    traffic that names them, uses them."""
    network: Literal["shared", "front-end"] = "shared"
    """With `"shared"` the nodes are attached to the fabric's leaves, in each plane. With `"front-end"` they are on a
    separate network."""
    rate: Rate = written("200Gbps")
    """The rate of a storage node's link."""
    host_rate: Rate = written("50Gbps")
    """The rate of a GPU's link to the front-end network."""
    stripe: StripeSize = written("1MiB")
    """A file is spread over the nodes in pieces of this size."""
    stripe_count: Count = 4
    """The number of nodes over which one file is spread."""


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
    """A line of text that the report shows."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1
    """The seed of all random choices: hashes and other load balancing, marks, losses, permutations and tensors."""
    fidelity: Literal["packet", "flow"] = "packet"
    """`"packet"` simulates every packet. `"flow"` selects the [flow model](flow-model.md), which is fast enough for
    clusters of real size."""
    time_limit: PositiveTime = written("10s")
    """The run fails if its traffic has not ended by this virtual time. In the flow model the default is 1000 s."""
    stop_time: PositiveTime | None = None
    """The run [stops](results.md#a-run-that-is-stopped) if its traffic has not ended by this virtual time, and still
    counts as complete."""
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
