"""The `images` step: each camera of each kept episode as the list of image files that its record will hold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import simplejpeg

from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.step import WHOLE, Built, Check, Column, Item, Job, Picture
from robo_assets.episodes.cameras import ImageCamera
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.media import MediaStep
from robo_assets.episodes.record import Camera
from robo_assets.episodes.rows import Rows
from robo_assets.formats.large_example import MAX_EXAMPLE_BYTES, Entries, write_entries
from robo_assets.media.images.decoding import decode, read_header
from robo_assets.media.images.fitting import Size
from robo_assets.media.images.pictures import Pixels, animation, tile

# As TFDS encodes.
_JPEG = {"quality": 95, "colorsubsampling": "420"}
_PNG, _PNG_RGB8 = b"\x89PNG", b"\x08\x02"
_PREVIEW_FRAMES = 30
_BYTES_PER_PIXEL = 0.3


class Images(MediaStep):
    name = "images"
    description = "Each camera of each kept episode as JPEGs: copied where they are already right, and else encoded."
    version = 1
    tools = ("numpy",)
    suffix = ".images"

    def write(self, job: Job[ListedEpisode], part: str, camera: Camera) -> None:
        listed, numbers = job.item.source, job.upstream[Rows.name].receipts[WHOLE].outputs[0]
        # Cameras are built apart, so each gets an equal share of a record. Numbers take at most twice their room.
        room = (MAX_EXAMPLE_BYTES - 2 * numbers.size) // len(listed.member.schema.all_cameras)
        size, where = self.frame_size(listed, part), f"{listed.where}: {part}"
        with open(job.output(part), "wb") as file:
            for image, how in _files(camera, size, where):
                write_entries(file, [image])
                job.count(part, **{how: 1})
                if file.tell() > room:
                    advice = "since a record holds at most 2 GiB; set `size` or `frame_step`"
                    raise BadInput(f"{where} takes over {room:,} bytes, which is its share, {advice}")
        job.record(part, frames=len(camera), size=size, format="png" if image.startswith(_PNG) else "jpeg")

    def estimate_bytes(self, item: Item[ListedEpisode]) -> int:
        return round(_BYTES_PER_PIXEL * self.estimate_pixels(item.source))

    def checks(self) -> Sequence[Check]:
        return [Check("images_match_rows", "Each camera has an image of its size per kept row.", _check_images)]

    def preview(self, item: Item[ListedEpisode], built: Built) -> Picture | None:
        views = []
        for name in filter(None, built.receipts):
            with _stored(built, name) as camera:
                rows = range(0, len(camera), max(1, len(camera) // _PREVIEW_FRAMES))[:_PREVIEW_FRAMES]
                views.append([tile([frame], 1, 120) for frame in camera.frames(rows)])
        strips = [tile(moment, columns=3, height=120) for moment in zip(*views, strict=True)]
        return animation(strips, 8, f"Episode {item.id}: {', '.join(built.receipts)}") if strips else None

    def columns(self) -> Sequence[Column]:
        return [Column("<camera>.images", "bytes list", "A JPEG or PNG file per row, as a tf.train.BytesList.")]


def _files(camera: Camera, size: Size, where: str) -> Iterator[tuple[bytes, str]]:
    """Each with the count that it adds to."""

    def encoded(frame: Pixels) -> tuple[bytes, str]:
        if frame.shape[:2] != size:
            raise BadInput(f"{where} has a frame of {list(frame.shape[:2])}; wanted {list(size)}, or set `size`")
        return simplejpeg.encode_jpeg(np.ascontiguousarray(frame), **_JPEG), "encoded_frames"

    rows = range(len(camera))
    images = camera.images(rows)
    if images is None:
        yield from map(encoded, camera.frames(rows))
        return
    for row, image in enumerate(images):
        yield (image, "copied_frames") if _is_right(image, size) else encoded(*camera.frames([row]))


def _is_right(image: bytes, size: Size) -> bool:
    """Whether trainers see what we would. They turn nothing upright, keep a file's channels, and stop at damage."""
    try:
        header = read_header(image)
        if (header.height, header.width, header.orientation) != (*size, 1):
            return False
        if header.plain_jpeg:
            simplejpeg.decode_jpeg(image, "GRAY", min_height=1, min_width=1)  # The cheapest way through every byte.
            return str(simplejpeg.decode_jpeg_header(image)[2]) != "Gray"
        decode(image, header)
    except ValueError:
        return False
    return image.startswith(_PNG) and image[24:26] == _PNG_RGB8 and b"tRNS" not in image.partition(b"IDAT")[0]


@contextmanager
def _stored(built: Built, name: str) -> Iterator[Camera]:
    path = built.output(name)
    with open(path, "rb") as file:
        entries = Entries(file, 0, path.stat().st_size, str(path))
        yield ImageCamera(entries.__getitem__, len(entries), str(path))


def _check_images(built: Built) -> None:
    for name in filter(None, built.receipts):
        facts = built.facts(name)
        try:
            with _stored(built, name) as camera:
                sizes = [list(frame.shape[:2]) for frame in camera.frames(range(len(camera)))]
        except BadInput as error:
            raise CheckFailed(str(error)) from None
        if sizes != [facts["size"]] * facts["frames"]:
            raise CheckFailed(f"{built.output(name)} should hold {facts['frames']:,} images of {facts['size']}")
