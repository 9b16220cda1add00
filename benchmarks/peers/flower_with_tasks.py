"""Flower, holding tasks in memory and with no broker. Arguments: PORT COUNT"""

import random
import sys
import time
import uuid

from celery import Celery
from flower.app import Flower
from flower.urls import settings
from tornado.options import options

port, count = map(int, sys.argv[1:])
options.address, options.port, options.max_tasks, options.enable_events = "127.0.0.1", port, count, False
flower = Flower(capp=Celery(broker="memory://localhost/"), options=options, **settings)
chance, started = random.Random(1), time.process_time()
for number in range(count):
    task = {
        "uuid": uuid.uuid4().hex,
        "hostname": "worker",
        "timestamp": time.time(),
        "local_received": time.time(),
        "clock": number,
    }
    name = f"tool_{min(int(chance.paretovariate(1)), 40)}"
    flower.events.state.event(
        {**task, "type": "task-received", "name": name, "args": "()", "kwargs": f"{{'order': 'order-{number}'}}"}
    )
    flower.events.state.event({**task, "type": "task-started"})
    flower.events.state.event(
        {**task, "type": "task-failed" if chance.random() < 0.05 else "task-succeeded", "result": "done", "runtime": 1}
    )
print(3 * count / (time.process_time() - started), "events a second", flush=True)
flower.start_http_server()
flower.start()
