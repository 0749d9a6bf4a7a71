"""A spec as JSON."""

from pydantic import ValidationError

from yolosdk.errors import YoloSdkError
from yolosdk.spec import ModelSpec
from yolosdk.spec.base import explain


def parse_spec(text: str, source: str, error: type[YoloSdkError]) -> ModelSpec:
    try:
        return ModelSpec.model_validate_json(text)
    except ValidationError as cause:
        raise error(
            f"{source}: not a valid model spec: {explain(cause):.600}: `yolosdk info --schema` prints what one holds"
        ) from None
