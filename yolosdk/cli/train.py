"""`yolosdk train`."""


def train() -> None:
    raise NotImplementedError
