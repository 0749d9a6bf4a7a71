"""Writing KITTI's labels. What is not known, such as everything in 3-D, gets KITTI's own values for that."""

import re

from yolosdk.data.dataset import ANY_CLASS
from yolosdk.data.readers.kitti import DONT_CARE
from yolosdk.data.writers.export import Export, decimal, objects, regions
from yolosdk.errors import DataError

_NO_3D = "-1 -1 -1 -1000 -1000 -1000 -10"


def write_kitti(export: Export) -> None:
    # Spaces part a row's fields. The class list keeps the true names, and the reader matches them.
    types = [name.replace(" ", "_") for name in export.names]
    for name in types:
        if re.search(r'[;"]|^[#,]|,$', name):
            raise DataError(f"KITTI's rows cannot hold the class name {name!r}: rename it by adding ,merge=OLD:NEW")
    for sample in export.with_images("image_2"):
        rows = [(f"{types[class_id]} 0 0", box) for box, class_id, _ in objects(sample)]
        rows += [(f"{DONT_CARE} -1 -1", box) for box, _ in regions(sample)]
        lines = (f"{start} -10 {' '.join(map(decimal, box))} {_NO_3D}" for start, box in rows)
        export.write(f"label_2/{export.stem(sample)}.txt", lines)
        export.lose_difficult(sample)
        export.lost["classes of ignore regions"] += sum(class_id != ANY_CLASS for _, class_id in regions(sample))
    export.write("classes.txt", export.names)
    export.write_stem_lists("ImageSets")
