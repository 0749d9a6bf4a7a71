"""`yolosdk predict`."""


def predict() -> None:
    raise NotImplementedError
