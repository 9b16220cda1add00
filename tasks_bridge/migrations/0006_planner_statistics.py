"""Tells SQLite's planner how many tasks to expect for one value of each index.

Untold, it expects ten, and so reads all of a server's or tool's tasks where an id would do. Measured figures would
change plans as the data does, and say that no outcome is rare, though live tasks are. A migration that rebuilds the
table must repeat this one.
"""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

ROWS = {
    "task_identity": "1000000 1",
    "task_newest": "1000000 1 1",
    "task_changed": "1000000 1 1",
    "task_by_outcome": "1000000 2000 1 1",
    "task_by_tool": "1000000 10000 1 1",
    "task_by_client": "1000000 20000 1",
    "task_by_agent": "1000000 50000 1 1",
    "task_by_server": "1000000 100000 1 1",
    "task_ended": "1000000 1",
    "task_unpruned": "500000 1",
    "task_duration": "1000000 1 1",
    "task_by_cancel": "5000 1000 1",
    "task_by_source": "5000 1000 1",
    "task_without_duration": "1000 1",
    "task_reruns": "1000 1",
    "task_attention": "100 1 1",
    "task_snoozed": "100 1",
}


def tell_planner(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    if schema_editor.connection.vendor == "sqlite":
        # Analysing the schema's own table makes sqlite_stat1 the first time, and loads it the second.
        schema_editor.execute("ANALYZE sqlite_master")
        schema_editor.execute("DELETE FROM sqlite_stat1 WHERE tbl = 'tasks_bridge_task'")
        for index, rows in ROWS.items():
            schema_editor.execute("INSERT INTO sqlite_stat1 VALUES ('tasks_bridge_task', %s, %s)", [index, rows])
        schema_editor.execute("ANALYZE sqlite_master")


class Migration(migrations.Migration):
    dependencies = [("tasks_bridge", "0005_search_indexes")]
    operations = [migrations.RunPython(tell_planner, migrations.RunPython.noop)]
