from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone

from dashboard.accounts.actors import LOCAL_ACTOR, current_access
from tasks_bridge import limits

_CHUNK = 256 * limits.KIB
_CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/x-ndjson"}


def download(request: HttpRequest, pieces: Iterator[str], name: str, format: str) -> StreamingHttpResponse:
    granted = current_access(request)

    def next_chunk() -> bytes:
        if current_access(request) != granted:
            # An error drops the connection, so that part of an export never passes for all of it.
            raise PermissionDenied("An export was stopped because its reader's access changed.")
        taken, size = [], 0
        while size < _CHUNK and (piece := next(pieces, None)) is not None:
            taken.append(piece)
            size += len(piece)
        return "".join(taken).encode()

    # Under ASGI, Django reads a plain iterator to its end before it sends anything.
    async def chunks() -> AsyncIterator[bytes]:
        while chunk := await sync_to_async(next_chunk)():
            yield chunk

    disposition = f'attachment; filename="{name}-{timezone.now():%Y%m%d-%H%M%S}.{format}"'
    content = iter(next_chunk, b"") if LOCAL_ACTOR in request.META else chunks()
    return StreamingHttpResponse(
        content, content_type=_CONTENT_TYPES[format], headers={"Content-Disposition": disposition}
    )
