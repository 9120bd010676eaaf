"""Removing the metadata of a JPEG or PNG file without touching its compressed pixels."""

from collections.abc import Iterator

_JPEG, _PNG = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
_START_OF_SCAN, _FIRST_APPLICATION, _COMMENT, _END_OF_IMAGE = 0xDA, 0xE0, 0xFE, b"\xff\xd9"
_REQUIRED = (b"Adobe", b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
EXIF_BLOCKS = (b"Exif", b"eXIf")


def remove_metadata(data: bytes, keep: tuple[bytes, ...] = ()) -> bytes:
    """A JPEG or PNG file with only what its first image's pixels need. Other formats are unchanged.

    `keep` lists the identifiers of further JPEG segments, or the types of PNG chunks, to keep.
    """
    if data.startswith(_JPEG):
        return b"".join(_filter_jpeg_segments(data, _REQUIRED + keep))
    if data.startswith(_PNG):
        return b"".join(_filter_png_chunks(data, _REQUIRED + keep))
    return data


def _filter_jpeg_segments(data: bytes, keep: tuple[bytes, ...]) -> Iterator[bytes]:
    yield _JPEG
    start = len(_JPEG)
    while start + 4 < len(data) and data[start] == 0xFF and (marker := data[start + 1]) != _START_OF_SCAN:
        if marker == 0xFF:  # a fill byte
            start += 1
            continue
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if not _FIRST_APPLICATION <= marker <= _COMMENT or data.startswith(keep, start + 4):
            yield data[start:end]
        start = end
    if data.startswith(bytes([0xFF, _START_OF_SCAN]), start):  # anything else could hide further metadata
        yield from data[start:].partition(_END_OF_IMAGE)[:2]  # phones append depth maps and video


def _filter_png_chunks(data: bytes, keep: tuple[bytes, ...]) -> Iterator[bytes]:
    yield _PNG
    start = len(_PNG)
    while start < len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])  # length, type, contents, checksum
        if data.startswith(keep, start + 4):
            yield data[start:end]
        start = end
