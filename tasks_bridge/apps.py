from django.apps import AppConfig
from django.db.backends.signals import connection_created


class TasksBridgeConfig(AppConfig):
    name = "tasks_bridge"
    verbose_name = "Tasks bridge"

    def ready(self) -> None:
        from tasks_bridge.search.entries import add_sqlite_functions
        from tasks_bridge.storage import jit

        connection_created.connect(add_sqlite_functions)
        connection_created.connect(jit.turn_off)
