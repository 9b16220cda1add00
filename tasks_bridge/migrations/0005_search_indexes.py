from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tasks_bridge", "0004_postgres_trigrams"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("duration__isnull", True)), fields=["id"], name="task_without_duration"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("source", "gateway"), _negated=True),
                fields=["source", "created_at"],
                name="task_by_source",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["client", "created_at"], name="task_by_client"),
        ),
    ]
