"""Tells every web process that something on a page may have changed."""

import asyncio
import logging
import threading

from channels.layers import get_channel_layer
from django.db import transaction

from tasks_bridge.common.background_loop import background_loop

logger = logging.getLogger(__name__)
GROUP = "changes"
# This event is set after an admin's change, so that this process's gateway applies it at once. Other processes follow
# on timers.
settings_changed = threading.Event()


def after_commit() -> None:
    transaction.on_commit(lambda: asyncio.run_coroutine_threadsafe(_send(), background_loop()))


async def _send() -> None:
    try:
        if layer := get_channel_layer():
            await asyncio.wait_for(layer.group_send(GROUP, {"type": "changed"}), 2)
    except Exception as error:
        # Open pages also re-read the database on a timer, so they are only late.
        logger.debug("Couldn't announce a change: %s", error)
