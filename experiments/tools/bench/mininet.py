"""Measures the Mininet back end's speed against that of the kernel alone."""

from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

from experiments.results.reading import Result
from experiments.running.runner import run
from experiments.scenario.loading import load
from experiments.support.errors import InputError
from experiments.tools.bench.cases import Measurement, UnavailableError
from fabric.backends.frame_carrier import MAX_FRAME_BYTES
from fabric.backends.namespaces import inside, raw_socket

_BARE_FRAMES = 100_000


def _run(overrides: Mapping[str, Any], on_mininet: Callable[[Any], None]) -> Result:
    with TemporaryDirectory() as folder:
        result = run(load("permutation", overrides), "mininet", Path(folder), plots=False, on_mininet=on_mininet)
    assert isinstance(result, Result)
    return result


def frames_per_second(mtu: int) -> tuple[float, float]:
    """Returns the model's frame rate on a 16-host permutation, and that of a bare send-and-receive loop on a veth."""
    bare = []
    overrides = {"topology.leaves": 4, "topology.spines": 4, "topology.hosts_per_leaf": 4, "nic.mtu": mtu}
    result = _run(overrides, lambda net: bare.append(_bare_loop(net, mtu)))
    return result.run["wire_frames"] / result.run["engine_cpu_s"], bare[0]


def seconds_until_up() -> float:
    """Returns the wall-clock time to bring up a fabric of 128 hosts."""
    times = [perf_counter()]
    _run({"traffic.permutation.size": 1}, lambda net: times.append(perf_counter()))
    return times[1] - times[0]


def _bare_loop(net: Any, mtu: int) -> float:
    link = net.addLink("h0", "h1")  # a veth of its own, so that the model's sockets see none of this
    sockets = []
    for interface in (link.intf1, link.intf2):
        interface.cmd(f"ip link set {interface.name} mtu 9500 up")
    for interface in (link.intf1, link.intf2):
        with inside(interface.node.pid):
            sockets.append(raw_socket(interface.name))
    with sockets[0] as sender, sockets[1] as reader:
        reader.setblocking(True)
        frames = [bytes(58 + mtu), bytes(62)] * (_BARE_FRAMES // 2)  # data and ACKs in turn
        started = process_time()
        for frame in frames:
            sender.send(frame)
            reader.recv(MAX_FRAME_BYTES)
        return _BARE_FRAMES / (process_time() - started)


def _figures(repeats: int) -> dict[str, str]:
    try:
        figures = {"Mininet, 128 hosts up": f"{median(seconds_until_up() for _ in range(repeats)):.1f} s"}
    except InputError as error:
        raise UnavailableError(f"leaving Mininet out. {error}") from None
    for mtu in (1024, 4096):
        model, bare = map(median, zip(*(frames_per_second(mtu) for _ in range(repeats)), strict=True))
        figures[f"Mininet, MTU {mtu}"] = f"{model:,.0f} frames/s, {model / bare:.0%} of a bare loop's {bare:,.0f}"
    return figures


CASES: dict[str, Measurement] = {"mininet": _figures}
