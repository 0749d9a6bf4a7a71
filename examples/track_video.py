"""Follow objects through a video, by feeding detections to motpy, a small tracker under the MIT licence.

pip install motpy
python examples/track_video.py yolov3-tiny clip.mp4
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
from motpy import Detection, MultiObjectTracker

import yolosdk


def track(model: yolosdk.Model, source: Any, rate: float = 25) -> Iterator[tuple[int | None, int, str, np.ndarray]]:
    """Give the frame, the identity, the class and the xyxy box of each object that is being followed."""
    tracker = MultiObjectTracker(dt=1 / rate, active_tracks_kwargs={"min_steps_alive": 3})
    identities: dict[str, int] = {}
    for found in model.predict(source, stream=True):
        rows = zip(found.xyxy, found.confidence.tolist(), found.class_id.tolist(), strict=True)
        for followed in tracker.step([Detection(box, score, class_id) for box, score, class_id in rows]):
            identity = identities.setdefault(followed.id, len(identities) + 1)
            yield found.frame, identity, found.names[followed.class_id], followed.box


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print a line for each object in each frame.")
    parser.add_argument("model", help="a cfg, a checkpoint, an export or a built-in name")
    parser.add_argument("source", help="a video, a stream's address or a camera's number")
    options = parser.parse_args()
    for frame, identity, name, box in track(yolosdk.load(options.model), options.source):
        print(f"frame {frame}: {name} {identity} at {box.round().tolist()}")
