"""`yolosdk compare`."""


def compare() -> None:
    raise NotImplementedError
