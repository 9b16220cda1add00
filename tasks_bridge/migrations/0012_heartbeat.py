from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("tasks_bridge", "0011_redaction_job")]
    # Only the model's name changes. Its table stays as it is.
    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Pulse", "Heartbeat"),
                migrations.AlterModelTable("Heartbeat", "tasks_bridge_pulse"),
            ]
        )
    ]
