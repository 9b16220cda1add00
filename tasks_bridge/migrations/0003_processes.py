import django.db.models.deletion
import django.utils.timezone
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def carry_pulses_over(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """So that the time taken by the upgrade counts as an outage."""
    pulses = apps.get_model("tasks_bridge", "Pulse").objects.using(schema_editor.connection.alias)  # type: ignore[misc]
    pulses.update(current_at=models.F("at"), started_at=models.F("at"), is_stopped=True)


class Migration(migrations.Migration):
    dependencies = [
        ("tasks_bridge", "0002_trigrams"),
    ]

    operations = [
        migrations.CreateModel(
            name="Parked",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("scope", models.TextField(db_index=True)),
                ("at", models.DateTimeField()),
                ("has_namesake", models.BooleanField(default=False)),
                ("observation", models.TextField()),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="pulse",
            name="one_pulse_a_part",
        ),
        migrations.AddField(
            model_name="pulse",
            name="backlog",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="pulse",
            name="clock_lead",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="pulse",
            name="current_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="pulse",
            name="is_stopped",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="pulse",
            name="journal",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="pulse",
            name="pid",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="pulse",
            name="set_aside",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="pulse",
            name="started_at",
            field=models.DateTimeField(default=django.utils.timezone.now),
        ),
        migrations.AddConstraint(
            model_name="pulse",
            constraint=models.UniqueConstraint(
                fields=("role", "node", "pid", "started_at"), name="one_pulse_a_process"
            ),
        ),
        migrations.AddField(
            model_name="parked",
            name="server",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, to="tasks_bridge.server"
            ),
        ),
        migrations.RunPython(carry_pulses_over, migrations.RunPython.noop),
    ]
