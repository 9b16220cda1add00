from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from tasks_bridge.search import trigrams


def create_index(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute('CREATE TABLE tasks_bridge_trigrams (rowid bigint PRIMARY KEY, words text COLLATE "C")')
        trigrams.index_from()
        # Every search reads the list of pending entries, so it is kept short.
        schema_editor.execute(
            "CREATE INDEX trigrams_words ON tasks_bridge_trigrams USING gin (string_to_array(words, ' ')) "
            "WITH (gin_pending_list_limit = 1024)"
        )


class Migration(migrations.Migration):
    dependencies = [("tasks_bridge", "0003_processes")]
    operations = [migrations.RunPython(create_index)]
