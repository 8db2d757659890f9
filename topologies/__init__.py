"""Fabrics as nodes and links, and what follows from them: ports, addresses, routes and trees."""
