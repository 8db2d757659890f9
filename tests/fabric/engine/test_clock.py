import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabric.engine.event_queue import TRANSMISSION, EventQueue, Timer
from fabric.engine.tournament import MAX_TIME
from support import allreduce, build, eventful, fault, finish, flow, incast, outcome


@given(st.lists(st.tuples(st.integers(0, 19), st.none() | st.integers(0, 30))))
def test_events_fire_by_time_then_age(changes):
    event_queue, fired, expected = EventQueue(), [], {}
    timers = [Timer(event_queue, lambda now, n=n: fired.append((now, n))) for n in range(20)]
    for number, time in changes:
        expected[number] = time
        if time is None:
            timers[number].cancel()
        else:
            timers[number].schedule(time)
    event_queue.run_before(100, 0)
    assert fired == sorted((time, number) for number, time in expected.items() if time is not None)


TIMES = st.integers(0, 8) | st.integers(MAX_TIME - 2, MAX_TIME + 2)  # later ones do not fit into the tournament


@given(st.lists(st.tuples(st.integers(0, 19), st.none() | TIMES)))
def test_transmissions_fire_by_time_then_port_and_after_timers(changes):
    event_queue, fired, expected = EventQueue(), [], {}
    events = [Timer(event_queue, lambda now, n=n: fired.append((now, n))) for n in range(20)]
    for number in range(4, 20):
        events[number].rank = TRANSMISSION + number**3  # from port 13 on, there is no leaf either
    for number, time in changes:
        expected[number] = time
        if time is None:
            events[number].cancel()
        else:
            events[number].schedule(time)
    event_queue.run_before(2 * MAX_TIME, 0)
    assert fired == sorted((time, number) for number, time in expected.items() if time is not None)


def test_only_the_ports_on_a_flows_way_are_sampled():
    experiment = finish(build({"topology": {"kind": "fat-tree", "k": 8}, "traffic": [flow("h0", "h127", "100kB")]}))
    assert len(experiment.sampler.ports_in_use) == 12  # six links out, and six back


def test_reading_ahead_changes_nothing():
    plain, ahead = build(eventful()), build(eventful())
    ahead._before_running = lambda: (plain.__class__._before_running(ahead), setattr(ahead.clock, "prefetches", True))
    assert outcome(finish(plain)) == outcome(finish(ahead))
    assert (plain.clock.prefetches, ahead.clock.prefetches) == (False, True)


def test_the_order_of_the_nodes_changes_nothing():
    forward, backward = build(eventful()), build(eventful())
    backward.clock.devices.reverse()
    assert outcome(finish(forward)) == outcome(finish(backward))
    assert forward.status == "complete"


def with_idle_links(document, *idle):
    """Two switches in a row with three hosts on each, and more links that no traffic uses."""
    links = [*([f"h{n}", f"s{n // 3}"] for n in range(6)), ["s0", "s1"], *idle]
    hosts = [f"h{n}" for n in range(6)] + ["idle"] * bool(idle)
    return document | {"topology": {"kind": "links", "links": links, "hosts": hosts, "delay": "5us"}}


RANKS = ["h0", "h1", "h3", "h4"]
ITERATIONS = allreduce("ring", "40kB", ranks=RANKS, iterations=5)
BACKGROUND = incast("h4", "100kB", senders=["h2", "h5"], repeat_until="allreduce")
CASES = {
    "barriers": {"traffic": [ITERATIONS]},
    "background traffic": {"traffic": [ITERATIONS, BACKGROUND], "ecn": {"kmin": "2kB", "kmax": "10kB"}},
    "training": {"traffic": [{"kind": "training", "data_parallel": 4, "layers": 1, "scale": 1e-5, "steps": 3}]},
    "the time limit": {"traffic": [ITERATIONS, BACKGROUND], "time_limit": "100us"},
    "a connection that gives up": {
        "traffic": [ITERATIONS, flow("h2", "h5", "10MB")],
        "nic": {"timeout": "50us", "retries": 1},
        "fault": [fault("link-down", "30us", link=["h0", "s0"], convergence="1s")],
    },
}


@pytest.mark.parametrize("case", CASES)
def test_a_link_that_no_traffic_uses_changes_nothing(case):
    """The fastest link sets the window, and a triangle of switches keeps the two sides from leapfrogging."""

    def results(*idle):
        record = outcome(finish(build(with_idle_links(CASES[case], *idle))))
        return record.status, record.end_time, record.counters, record.flows, record.collectives, record.steps

    triangle = [["s0", "x"], ["x", "y"], ["y", "s0"]]
    short = [["idle", "s0", "100G", delay] for delay in ("700ns", "10ns")]
    assert results() == results(short[0]) == results(short[1]) == results(["idle", "s0"], *triangle)


def test_a_barrier_takes_two_microseconds():
    record = outcome(finish(build(with_idle_links(CASES["barriers"]))))
    assert record.end_time == sum(each.time for each in record.collectives) + 4 * 2_000_000
