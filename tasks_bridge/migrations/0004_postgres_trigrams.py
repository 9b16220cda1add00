from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

_ENDED = """SELECT id, folded, text, paths FROM tasks_bridge_task
    LEFT JOIN tasks_bridge_searchentry entry ON entry.task_id = id WHERE outcome != '' AND id > %s ORDER BY id LIMIT 2000"""


def _pieces(texts: list[str | None]) -> str:
    """Every run of one to three characters in the texts' words."""
    words = set(" ".join(filter(None, texts)).split())
    return " ".join({word[at : at + size] for word in words for size in (1, 2, 3) for at in range(len(word))})


def _index_ended_tasks(schema_editor: BaseDatabaseSchemaEditor) -> None:
    with schema_editor.connection.cursor() as cursor:
        cursor.execute(_ENDED, [0])
        while rows := cursor.fetchall():
            indexed = [(pk, _pieces(texts)) for pk, *texts in rows]
            cursor.executemany("INSERT INTO tasks_bridge_trigrams (rowid, words) VALUES (%s, %s)", indexed)
            cursor.execute(_ENDED, [rows[-1][0]])


def create_index(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute('CREATE TABLE tasks_bridge_trigrams (rowid bigint PRIMARY KEY, words text COLLATE "C")')
        _index_ended_tasks(schema_editor)
        # Every search reads the list of pending entries, so it is kept short.
        schema_editor.execute(
            "CREATE INDEX trigrams_words ON tasks_bridge_trigrams USING gin (string_to_array(words, ' ')) "
            "WITH (gin_pending_list_limit = 1024)"
        )


class Migration(migrations.Migration):
    dependencies = [("tasks_bridge", "0003_processes")]
    operations = [migrations.RunPython(create_index)]
