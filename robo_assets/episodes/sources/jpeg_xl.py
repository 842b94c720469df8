"""The codec of UMI's frames. imagecodecs' own class refuses settings that its older releases wrote into stores."""

from typing import Any

from numcodecs.abc import Codec


class JpegXl(Codec):  # type: ignore[misc]
    codec_id = "imagecodecs_jpegxl"

    def __init__(self, **_: Any) -> None:
        """Decoding needs none of the settings."""

    def encode(self, buf: Any) -> bytes:
        raise NotImplementedError("raw files are only read")

    def decode(self, buf: Any, out: Any = None) -> Any:
        import imagecodecs

        return imagecodecs.jpegxl_decode(bytes(buf), numthreads=1, out=out)
