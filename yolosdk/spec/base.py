"""What all spec models share."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

Fraction = Annotated[float, Field(ge=0, le=1)]
Size = tuple[int, int]
"""(height, width) in pixels."""


class Frozen(BaseModel):
    """An immutable, hashable value that round-trips through JSON."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    def replace(self, **changes: Any) -> Self:
        """Copy with some fields changed, and validate the copy."""
        return type(self)(**{**dict(self), **changes})


def explain(error: ValidationError) -> str:
    """Put a validation error on one line: each place, with what is wrong there."""
    problems = [
        (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))
        for problem in error.errors()[:3]
    ]
    return "; ".join(f"{place}: {message}" if place else message for place, message in problems)
