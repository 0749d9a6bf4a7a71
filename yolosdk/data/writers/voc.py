"""Writing PASCAL VOC."""

from html import escape

from yolosdk.data.readers.voc import CORNERS
from yolosdk.data.writers.export import Export, decimal, objects


def write_voc(export: Export) -> None:
    names = [escape(name, quote=False) for name in export.names]
    for sample in export.with_images("JPEGImages"):
        height, width = sample.size
        lines = [
            "<annotation>",
            f"  <filename>{escape(export.image_name(sample), quote=False)}</filename>",
            f"  <size><width>{width}</width><height>{height}</height><depth>3</depth></size>",
        ]
        for box, class_id, difficult in objects(sample):
            corners = "".join(f"<{tag}>{decimal(value + 1)}</{tag}>" for tag, value in zip(CORNERS, box, strict=True))
            lines += [
                "  <object>",
                f"    <name>{names[class_id]}</name>",
                f"    <pose>Unspecified</pose><truncated>0</truncated><difficult>{difficult:d}</difficult>",
                f"    <bndbox>{corners}</bndbox>",
                "  </object>",
            ]
        export.write(f"Annotations/{export.stem(sample)}.xml", [*lines, "</annotation>"])
        export.lose_regions(sample)
    export.write("classes.txt", export.names)
    export.write_stem_lists("ImageSets/Main")
