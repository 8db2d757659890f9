"""The ECMP tables of all switches at once."""

from topologies.distances import UNREACHABLE, Neighbours, distances_from_nearest
from topologies.routing.shortest_paths import Tables, ports_toward


def route_tables(neighbours: Neighbours, twins: dict[int, int] | None = None) -> Tables:
    """Returns the ECMP tables. Either of two twins counts as the destination; a switch without hosts is none."""
    shared: dict[tuple[int, ...], list[int]] = {}

    def share(ports: list[int]) -> list[int]:
        return shared.setdefault(tuple(ports), ports)

    nowhere = [share([])] * len(neighbours)
    # The leaves of a pod have the same neighbours, so one search from those serves them all.
    by_neighbours: dict[frozenset[int], list[list[int]]] = {}
    columns = []  # for each destination, every switch's ports
    for destination, peers in enumerate(neighbours):
        if UNREACHABLE not in peers:
            columns.append(nowhere)
            continue
        owners = (destination, (twins or {}).get(destination, destination))
        around = frozenset(peers + neighbours[owners[1]]) - {UNREACHABLE, *owners}
        if around not in by_neighbours:
            distances = distances_from_nearest(list(around), neighbours)
            by_neighbours[around] = [share(ports_toward(n, distances, neighbours)) for n in range(len(neighbours))]
        column = by_neighbours[around].copy()
        for switch in around:
            column[switch] = share([port for port, peer in enumerate(neighbours[switch]) if peer in owners])
        for switch in owners:
            column[switch] = share([])
        columns.append(column)
    return [list(table) for table in zip(*columns, strict=True)]
