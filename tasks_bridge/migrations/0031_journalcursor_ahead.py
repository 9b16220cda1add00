from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tasks_bridge", "0030_tool_list_details")]

    operations = [
        migrations.AddField(
            model_name="journalcursor", name="ahead", field=models.JSONField(db_default={}, default=dict)
        )
    ]
