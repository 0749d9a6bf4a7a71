"""`yolosdk backends`."""


def backends() -> None:
    raise NotImplementedError
