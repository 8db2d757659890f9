from hypothesis import given
from hypothesis import strategies as st

from fabric.engine.inbox import SLOT_MASK, Inbox, Sorter
from protocols.wire.packet import Packet, PacketQueue

START, END = 5_000_000, 7_000_000
# A port's packets arrive one after another. Coarse times make ties between ports.
ARRIVALS = st.integers(0, 30).map(lambda step: START + 100_000 * step) | st.integers(START, END + 1_000_000)


def packet(arrival, port):
    made = Packet(0)
    made.arrival, made.ingress_key = arrival, port
    return made


@given(st.lists(st.tuples(ARRIVALS, st.integers(0, 1020)), unique=True, min_size=1, max_size=120))
def test_packets_that_are_due_come_by_time_then_port_and_the_others_stay(arrivals):
    inbox, sorter = Inbox(), Sorter()
    for each in arrivals:
        inbox.add(packet(*each))
    due = sorter.sort(inbox, START, END)
    taken = [inbox.packets[key & SLOT_MASK] for key in list(sorter.keys)[:due]]
    assert [(each.arrival, each.ingress_key) for each in taken] == sorted(x for x in arrivals if x[0] < END)
    sorter.close_gaps(inbox, due)
    left = list(inbox.packets)[: inbox.count]
    assert [(each.arrival, each.ingress_key) for each in left] == [x for x in arrivals if x[0] >= END]


@given(st.lists(st.sampled_from(["push", "push", "push", "pop", "pop_last"]), max_size=80))
def test_a_queue_behaves_as_a_list_while_its_ring_wraps_and_grows(steps):
    queue, model = PacketQueue(), []
    for number, step in enumerate(steps):
        if step == "push":
            model.append(packet(number, 0))
            queue.push(model[-1])
        elif model:
            assert getattr(queue, step)() is model.pop(0 if step == "pop" else -1)
        assert (queue.packets(), queue.bytes) == (model, 64 * len(model))
