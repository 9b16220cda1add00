"""Decompresses the observer's copy of a body, a bounded piece at a time."""

from collections.abc import Iterator

from aiohttp.compression_utils import BrotliDecompressor, ZLibDecompressor, ZSTDDecompressor

from tasks_bridge import limits

_PIECE = 256 * limits.KIB


class Unreadable(Exception):
    pass


class Decoder:
    def __init__(self, encoding: str) -> None:
        self._decompressor: BrotliDecompressor | ZLibDecompressor | ZSTDDecompressor
        match encoding.strip().lower():
            case "gzip" | "x-gzip":
                self._decompressor = ZLibDecompressor("gzip")
            case "deflate":
                self._decompressor = ZLibDecompressor("deflate")
            case "br":
                self._decompressor = BrotliDecompressor()
            case "zstd":
                self._decompressor = ZSTDDecompressor()
            case _:
                raise Unreadable("A body had an encoding that Tasklens can't read.")

    def decode(self, chunk: bytes) -> Iterator[bytes]:
        produced = 0
        while chunk or self._decompressor.data_available:
            try:
                piece, chunk = self._decompressor.decompress_sync(chunk, _PIECE), b""
            except Exception as error:  # Each library raises its own type.
                raise Unreadable("A compressed body was damaged.") from error
            produced += len(piece)
            yield piece
            if produced > limits.OBSERVED_MESSAGE:
                raise Unreadable("A compressed body was too large to read.")


def decoder_for(encoding: str) -> Decoder | None:
    return Decoder(encoding) if encoding and encoding.lower() != "identity" else None
