"""Takes comments, EXIF and XMP out of a JPEG or PNG file that was copied from a recording. No pixel changes."""

_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"
_PNG_NOTES = (b"tEXt", b"zTXt", b"iTXt", b"eXIf")
_START_OF_SCAN, _COMMENT = 0xDA, 0xFE
# Of the application segments, JFIF's (E0) and Adobe's (EE) say how colours are coded.
_JPEG_NOTES = {_COMMENT, *range(0xE1, 0xEE), 0xEF}


def without_notes(image: bytes) -> bytes:
    return _png_without_notes(image) if image.startswith(_PNG) else _jpeg_without_notes(image)


def _png_without_notes(image: bytes) -> bytes:
    chunks, start = [_PNG], len(_PNG)
    while start < len(image):
        stop = start + 12 + int.from_bytes(image[start : start + 4])
        if image[start + 4 : start + 8] not in _PNG_NOTES:
            chunks.append(image[start:stop])
        start = stop
    return b"".join(chunks)


def _jpeg_without_notes(image: bytes) -> bytes:
    segments, start = [_JPEG], len(_JPEG)
    while start + 4 <= len(image) and image[start] == 0xFF and image[start + 1] != _START_OF_SCAN:
        if image[start + 1] == 0xFF:  # Padding.
            start += 1
            continue
        stop = start + 2 + int.from_bytes(image[start + 2 : start + 4])
        if image[start + 1] not in _JPEG_NOTES:
            segments.append(image[start:stop])
        start = stop
    return b"".join([*segments, image[start:]])
