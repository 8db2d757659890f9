"""Estimates the packets, the open connections and the memory of a list of flows."""

from collections import Counter

from experiments.scenario.entries import Estimate
from experiments.scenario.schema import Config
from experiments.workloads.flows.traffic import OPENED_AT_ONCE, FlowSpec
from protocols.units import SECOND

# Measured as the growth of peak resident memory, on 64-bit CPython 3.11.
_FLOW_BYTES = 1000  # in the list, and for the diagnosis
_ROW_BYTES = 1000  # of flows.csv, once the report has read it


def estimate_flows(flows: list[FlowSpec], start: int, config: Config) -> Estimate:
    mtu, count = config.nic.mtu, len(flows)
    byte_time, round_trip = 8 * SECOND / config.topology.rate, 4 * config.topology.delay
    received = Counter[str]()
    for flow in flows:
        received[flow.dst] += flow.size
    last_start = max((flow.start for flow in flows), default=start) - start
    time = max(last_start, byte_time * max(received.values(), default=0)) + round_trip
    connections = count
    if config.fidelity == "packet" and config.server.gpudirect and not _has_fault_that_opens_flows(config):
        # The others have their queue pairs only while they are in progress, which Little's law gives.
        early = sum(flow.start == start or bool(flow.waits_for or flow.path) for flow in flows)
        in_progress = (byte_time * received.total() + count * round_trip) / (last_start + round_trip or 1)
        connections = min(count, max(early, OPENED_AT_ONCE) + round(in_progress))
    packets = sum(-(-flow.size // mtu) for flow in flows)
    return Estimate(packets, connections, count * _FLOW_BYTES, count, count * _ROW_BYTES, time)


def _has_fault_that_opens_flows(config: Config) -> bool:
    return any(fault.enabled and fault.opens_flows_early for fault in config.fault)
