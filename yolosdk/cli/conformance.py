"""`yolosdk conformance`."""


def conformance() -> None:
    raise NotImplementedError
