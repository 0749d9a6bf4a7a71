"""`yolosdk export`."""


def export() -> None:
    raise NotImplementedError
