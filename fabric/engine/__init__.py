"""The discrete-event engine: the clock, each node's event queue, and each device's inbox."""
