"""What can go wrong when a path is looked up."""


class NoRouteError(Exception):
    pass
