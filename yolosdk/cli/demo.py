"""`yolosdk demo`."""


def demo() -> None:
    raise NotImplementedError
