from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tasks_bridge", "0029_watch_replicas")]

    operations = [migrations.AddField(model_name="toollist", name="details", field=models.JSONField(null=True))]
