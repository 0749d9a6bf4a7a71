"""Pictures of red and blue squares, a one-layer network that finds them, and a loopback server."""

import io
import threading
from contextlib import contextmanager
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from PIL import Image

import yolosdk

RED, BLUE = (255, 0, 0), (0, 0, 255)
CFG = """[net]
width=64
height=64
channels=3
[convolutional]
filters=7
size=16
stride=16
activation=linear
[yolo]
mask=0
anchors=16,16
classes=2
num=1
"""


def write_model(folder, names=("red", "blue")):
    """Each cell of 16 pixels reports itself if it is red or blue."""
    kernel, bias = np.zeros((7, 3, 16, 16), np.float32), np.zeros(7, np.float32)
    kernel[4:] = np.array([[20, -40, 20], [20, 0, -20], [-20, 0, 20]])[..., None, None] / 256
    bias[4] = -14
    header = np.array([0, 2, 0, 0, 0], np.int32)
    (folder / "squares.weights").write_bytes(header.tobytes() + bias.tobytes() + kernel.tobytes())
    (folder / "squares.names").write_text("\n".join(names), encoding="utf-8")
    (folder / "squares.cfg").write_text(CFG)
    return folder / "squares.cfg"


def load_model(folder, backend="onnx"):
    return yolosdk.load(write_model(folder), backend=backend)


def box(cell):
    row, column = divmod(cell % 16, 4)
    return [column * 16, row * 16, column * 16 + 16, row * 16 + 16]


def scene(cell, colour=RED):
    pixels, (left, top, right, bottom) = np.full((64, 64, 3), 100, np.uint8), box(cell)
    pixels[top:bottom, left:right] = colour
    return pixels


def cells(results):
    """Give the cell of the one square in each result."""
    assert all(len(found) == 1 for found in results)
    return [round(found.xyxy[0, 1] / 16) * 4 + round(found.xyxy[0, 0] / 16) for found in results]


def write_scenes(folder, count, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for cell in range(count):
        Image.fromarray(scene(cell)).save(folder / f"{cell:02}{suffix}")
    return folder


def write_clip(path, frames, *, rate=Fraction(25), rotation=0, codec="libx264", options=None):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, options={"g": "7"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))
        container.mux(stream.encode(None))
    return path


def own_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("yolosdk")]


@contextmanager
def serving(answer):
    """Serve `answer(request)` on loopback. Yields the host with its port, and the list of requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self)
            answer(self)

        def reply(self, body=b"", status=200, length=None):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body) if length is None else length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
            thread.join()


def jpeg(cell):
    Image.fromarray(scene(cell)).save(buffer := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()


def start_camera(request):
    request.send_response(200)
    request.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
    request.end_headers()


def send_frame(request, cell):
    body = jpeg(cell)
    request.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(body), body))
