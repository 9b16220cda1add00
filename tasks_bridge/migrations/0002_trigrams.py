from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def create_index(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    if schema_editor.connection.vendor == "sqlite":
        schema_editor.execute(
            "CREATE VIRTUAL TABLE tasks_bridge_trigrams "
            "USING fts5(words, tokenize='trigram case_sensitive 1', detail=none, columnsize=0)"
        )


class Migration(migrations.Migration):
    dependencies = [("tasks_bridge", "0001_initial")]
    operations = [migrations.RunPython(create_index)]
