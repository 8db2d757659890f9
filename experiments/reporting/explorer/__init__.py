"""The explorer: the part of a report in which one time cursor drives the map, the series and the events."""
