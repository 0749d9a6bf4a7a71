"""Pictures for people: boxes on an image, and many images on one sheet."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from yolosdk.data.images import ImageSource, read_image

Colour = tuple[int, int, int]
TILE_PX = 400
_GAP_PX = 4


def class_colour(class_id: int) -> Colour:
    """Give a class its own colour, the same in every picture. A negative id, as of an ignore region, is grey."""
    if class_id < 0:
        return 150, 150, 150
    # Steps of the golden ratio keep neighbouring ids far apart in hue.
    red, green, blue = colorsys.hsv_to_rgb((0.58 + class_id * 0.618034) % 1, 0.85, 1 - 0.2 * (class_id // 5 % 2))
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(
    pixels: ImageSource,
    boxes: np.ndarray,
    class_ids: Sequence[int] | np.ndarray,
    labels: Sequence[str] | None = None,
    *,
    side: int | None = None,
) -> Image.Image:
    """Draw xyxy boxes [N, 4] on a copy of an image. Earlier labels lie on top; an empty one is left out.

    With `side`, the image is first scaled to fit so many pixels, so that lines and text are alike in every tile.
    """
    whole = Image.fromarray(read_image(pixels))
    image = _scaled(whole, side) if side else whole
    canvas = ImageDraw.Draw(image)
    scale = math.sqrt(image.width * image.height)
    line_px, font = max(1, round(scale / 250)), _font(max(10, round(scale / 38)))
    limits = np.array(image.size * 2) - 1
    corners = np.nan_to_num(np.asarray(boxes, np.float64).reshape(-1, 2, 2)) * np.divide(image.size, whole.size)
    rectangles = np.sort(corners, axis=1).reshape(-1, 4).clip(0, limits).round().tolist()
    colours = [class_colour(int(class_id)) for class_id in class_ids]

    for rectangle, colour in reversed(list(zip(rectangles, colours, strict=True))):
        canvas.rectangle(rectangle, outline=colour, width=line_px)
    if labels is not None:
        for rectangle, colour, label in reversed(list(zip(rectangles, colours, labels, strict=True))):
            if label:
                _draw_label(canvas, " ".join(label.split()), rectangle, colour, font, image.width)
    return image


def contact_sheet(images: Sequence[ImageSource], *, columns: int | None = None, side: int = TILE_PX) -> Image.Image:
    """Lay images out in rows, each scaled to fit `side` pixels."""
    tiles = [_scaled(Image.fromarray(read_image(image)), side) for image in images]
    columns = columns or max(1, math.ceil(math.sqrt(len(tiles))))
    width = max((tile.width for tile in tiles), default=0) + _GAP_PX
    height = max((tile.height for tile in tiles), default=0) + _GAP_PX
    rows = math.ceil(len(tiles) / columns)
    sheet = Image.new("RGB", (columns * width + _GAP_PX, rows * height + _GAP_PX), (32, 32, 32))
    for place, tile in enumerate(tiles):
        row, column = divmod(place, columns)
        left, top = (width + _GAP_PX - tile.width) // 2, (height + _GAP_PX - tile.height) // 2
        sheet.paste(tile, (column * width + left, row * height + top))
    return sheet


def _scaled(image: Image.Image, side: int) -> Image.Image:
    factor = side / max(image.size)
    return image.resize((max(1, round(image.width * factor)), max(1, round(image.height * factor))))


def _draw_label(
    canvas: ImageDraw.ImageDraw,
    text: str,
    rectangle: list[float],
    colour: Colour,
    font: ImageFont.FreeTypeFont,
    image_width: int,
) -> None:
    """Put a label above its box, or inside it where there is no room."""
    width, height = font.getlength(text) + 4, sum(font.getmetrics())
    left = max(0, min(rectangle[0], image_width - width))
    top = rectangle[1] - height if rectangle[1] >= height else rectangle[1]
    canvas.rectangle((left, top, left + width, top + height), fill=colour)
    light = 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2] > 140
    canvas.text((left + 2, top), text, fill="black" if light else "white", font=font)


@cache
def _font(size_px: int) -> ImageFont.FreeTypeFont:
    """Borrow matplotlib's DejaVu Sans without importing it: Pillow's own font has few letters beyond ASCII."""
    matplotlib = find_spec("matplotlib")
    assert matplotlib and matplotlib.origin
    return ImageFont.truetype(Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size_px)
