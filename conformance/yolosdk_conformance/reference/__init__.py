"""A slow, obvious float64 reference. It follows the spec's descriptions, and shares no logic with `yolosdk.ops`."""
