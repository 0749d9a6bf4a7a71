"""PASCAL VOC and LabelImg: one XML file for each image."""

import re
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from defusedxml import DefusedXmlException
from defusedxml import ElementTree as DefusedTree

from yolosdk.data.builder import DIFFICULT, NO_AREA, PLAIN, UNKNOWN_SIZE, Builder, Label
from yolosdk.data.dataset import Dataset
from yolosdk.data.names import find_class_list
from yolosdk.data.options import ReadOptions
from yolosdk.data.readers.label_files import Parsed, add_label_files
from yolosdk.data.readers.layout import folders_in
from yolosdk.data.rows import parse_number, read_bytes
from yolosdk.data.source import Source, nearest_branches, written_parts
from yolosdk.data.vocabulary import Vocabulary
from yolosdk.errors import DataError
from yolosdk.files import MIB
from yolosdk.spec import Size

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_YEARS = re.compile(r"20\d\d(\s*\+\s*20\d\d)*")
_FLAGS = {
    "": False,
    "0": False,
    "false": False,
    "no": False,
    "unspecified": False,
    "1": True,
    "true": True,
    "yes": True,
}


class VocOptions(ReadOptions):
    root: Path | None = None
    """For `voc:2007+2012`: the folder that holds VOC2007 and VOC2012. By default `VOCdevkit`, or the working one."""


def read_voc(source: Source, options: VocOptions) -> Dataset:
    builder = Builder("voc", source.location, options)
    if _YEARS.fullmatch(source.location) and not source.path.exists():
        builder.source = f"voc:{source.location}"
        sources = [_year(year.strip(), options.root) for year in source.location.split("+")]
    else:
        sources = [source]
    for part in sources:
        folders = nearest_branches(folders_in(part, "voc"))
        if not options.names and not builder.vocabulary.declared:
            builder.vocabulary.declared = find_class_list(part, folders)
        add_label_files(builder, part, folders, ".xml", partial(parse_annotation, vocabulary=builder.vocabulary))
    return builder.finish()


def parse_annotation(path: Path, vocabulary: Vocabulary) -> Parsed:
    root = _parse_xml(path)
    if root.tag != "annotation":
        raise DataError(f"{path}: expected VOC's <annotation>, found <{root.tag}>: export the labels as PASCAL VOC")
    labels = []
    for number, element in enumerate(root.findall("object"), 1):
        try:
            labels.append(_label(element, vocabulary, path))
        except ValueError as problem:
            raise DataError(f"{path}, object {number}: {problem}") from None
    return Parsed(labels, _size(root.find("size")), (written_parts(root.findtext("filename", "")) or [""])[-1])


def _year(year: str, root: Path | None) -> Source:
    base = root or Path()
    for folder in (base / "VOCdevkit" / f"VOC{year}", base / f"VOC{year}"):
        if (source := Source(str(folder))).path.is_dir():
            return source
    raise DataError(f"voc:{year}: there is no VOC{year} in {base / 'VOCdevkit'} or {base}: add ,root=FOLDER")


def _parse_xml(path: Path) -> ElementTree.Element:
    content = read_bytes(path, 16 * MIB).lstrip()
    # Entities need a "<!" declaration, which only a wide encoding could hide. The C parser is 5 times as fast.
    plain = b"<!" not in content and b"\0" not in content
    try:
        root = ElementTree.fromstring(content) if plain else DefusedTree.fromstring(content)
    except DefusedXmlException:
        raise DataError(f"{path}: XML entities are refused: remove the <!ENTITY> declarations") from None
    except (ElementTree.ParseError, ValueError, LookupError) as cause:
        raise DataError(f"{path}: not valid XML ({cause}): correct it, and save it as UTF-8") from None
    if root.tag.startswith("{") or not root.tag.islower():
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _label(element: ElementTree.Element, vocabulary: Vocabulary, path: Path) -> Label:
    name, box = " ".join(element.findtext("name", "").split()), element.find("bndbox")
    if not name or box is None:
        raise ValueError(f"it has no <{'bndbox' if name else 'name'}>: add one, or remove the object")
    texts = [box.findtext(corner) for corner in CORNERS]
    if None in texts:
        raise ValueError(f"its <bndbox> has no <{CORNERS[texts.index(None)]}>: add it")
    x1, y1, x2, y2 = (parse_number(text or "") - 1 for text in texts)
    flag = element.findtext("difficult", "").strip().lower().removesuffix(".0")
    if flag not in _FLAGS:
        raise ValueError(f"<difficult> is {flag!r}: write 0 or 1")
    return x1, y1, x2, y2, vocabulary.number(name, path), DIFFICULT if _FLAGS[flag] else PLAIN, NO_AREA


def _size(element: ElementTree.Element | None) -> Size:
    """A size that cannot be read counts as absent, since the image gives the real one."""
    if element is None:
        return UNKNOWN_SIZE
    try:
        height, width = (round(parse_number(element.findtext(side, ""))) for side in ("height", "width"))
    except ValueError:
        return UNKNOWN_SIZE
    return (height, width) if min(height, width) > 0 else UNKNOWN_SIZE
