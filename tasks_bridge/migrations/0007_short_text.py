from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def index_short_text(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    if schema_editor.connection.vendor == "sqlite":
        schema_editor.execute("UPDATE tasks_bridge_trigrams SET words = words || '  '")
        schema_editor.execute(
            "CREATE VIRTUAL TABLE tasks_bridge_trigrams_terms USING fts5vocab(tasks_bridge_trigrams, instance)"
        )


class Migration(migrations.Migration):
    dependencies = [("tasks_bridge", "0006_planner_statistics")]
    operations = [migrations.RunPython(index_short_text)]
