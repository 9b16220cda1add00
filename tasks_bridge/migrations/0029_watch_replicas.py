from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tasks_bridge", "0028_rule_named_at")]

    operations = [migrations.AddField(model_name="watch", name="replicas", field=models.JSONField(null=True))]
