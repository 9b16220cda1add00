import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tasks_bridge", "0010_upper_bounds"),
    ]

    operations = [
        migrations.CreateModel(
            name="RedactionJob",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("actor", models.TextField()),
                ("address", models.TextField(default="")),
                ("is_erasure", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "stage",
                    models.TextField(
                        choices=[
                            ("redacting", "Redacting"),
                            ("compacting", "Rewriting the database's files"),
                            ("flushing", "Emptying the database's log"),
                            ("done", "Done"),
                        ]
                    ),
                ),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now, null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("problem", models.TextField(default="")),
                ("remaining", models.JSONField(default=dict)),
                ("total", models.BigIntegerField(default=0)),
                ("checked", models.BigIntegerField(default=0)),
                ("changed", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.AlterField(
            model_name="taskevent",
            name="kind",
            field=models.TextField(
                choices=[
                    ("created", "Created"),
                    ("found", "First seen"),
                    ("status", "Status changed"),
                    ("progress", "Progress"),
                    ("result", "Result"),
                    ("input_asked", "Asked for input"),
                    ("input_answered", "Input answered"),
                    ("log", "Message"),
                    ("cancel", "Cancel"),
                    ("contradiction", "Contradiction"),
                    ("session_closed", "Session closed"),
                    ("lost", "Lost"),
                    ("revived", "Seen again"),
                    ("attention", "Needs attention"),
                    ("cleared", "Attention cleared"),
                    ("snooze", "Snooze"),
                    ("rule", "Rule"),
                    ("session_held", "Session held"),
                    ("erased", "Payloads erased"),
                ]
            ),
        ),
    ]
