from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tasks_bridge", "0008_unattended"),
    ]

    operations = [
        migrations.AddField(
            model_name="watch",
            name="wait_margin",
            field=models.FloatField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="server",
            name="agent_intervals",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="server",
            name="check_failed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="server",
            name="hides_tasks",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="server",
            name="keeps_results",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="server",
            name="pushes_status",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="server",
            name="rate_limits",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="server",
            name="result_probed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="server",
            name="trouble",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="tool",
            name="upper_bounds",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="watch",
            name="agent_asked_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="watch",
            name="agent_interval",
            field=models.FloatField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="watch",
            name="credential",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="watch",
            name="has_progressed",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="watch",
            name="hurried_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="watch",
            name="listening_until",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="watch",
            name="needed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="watch",
            name="outages",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="watch",
            name="owns_result",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="watch",
            name="result_due_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="watch",
            name="sees_as_agent",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="watch",
            name="successor_created_at",
            field=models.DateTimeField(null=True),
        ),
    ]
