"""Decodes the frames that an output may copy, since copying alone would hand their damage to the trainer."""

import io
from dataclasses import replace

import simplejpeg
from PIL import Image

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.cameras import Picked, Redrawn, VideoCamera
from robo_assets.episodes.record import MAX_PIXELS, Camera
from robo_assets.media.images.decoding import read_header

_PNG = b"\x89PNG"
# libjpeg's words for picture data that it had to paint over. Its other warnings are about harmless flaws.
_JPEG_DAMAGE = ("bad huffman code", "bad arithmetic code", "premature end", "instead of rst")


def decoding_all(camera: Camera) -> Camera:
    """The same camera, whose video passes over no frame on its way to the wanted ones."""
    if isinstance(camera, Picked | Redrawn):
        return replace(camera, camera=decoding_all(camera.camera))
    return replace(camera, decode_all=True) if isinstance(camera, VideoCamera) else camera


def require_sound_images(camera: Camera, where: str) -> None:
    """For a camera that stores a file for each frame."""
    for row, image in enumerate(camera.images(range(len(camera))) or ()):
        try:
            is_decoded = _check(image)
        except (OSError, SyntaxError, ValueError) as error:
            raise BadInput(f"{where}, frame {row} is damaged ({error})") from None
        if not is_decoded:
            list(camera.frames([row]))


def _check(image: bytes) -> bool:
    """Raises for damage that our decoders would pass over. True if it has also decoded the image."""
    header = read_header(image)
    if image.startswith(_PNG):
        with Image.open(io.BytesIO(image)) as png:
            png.verify()  # TensorFlow stops at a wrong checksum, which Pillow does not read while it decodes.
    if not header.plain_jpeg or header.width * header.height > MAX_PIXELS:
        return False
    try:
        simplejpeg.decode_jpeg(image, "GRAY", min_height=1, min_width=1)  # The cheapest way through every byte.
    except ValueError as error:
        if any(words in str(error).lower() for words in _JPEG_DAMAGE):
            raise
        return False
    return True
