"""`yolosdk score`."""


def score() -> None:
    raise NotImplementedError
