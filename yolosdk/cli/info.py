"""`yolosdk info`."""


def info() -> None:
    raise NotImplementedError
