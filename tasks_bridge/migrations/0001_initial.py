import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="AuditHead",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("pruned_id", models.BigIntegerField(default=0)),
                ("pruned_digest", models.CharField(default="", max_length=64)),
                ("last_id", models.BigIntegerField(default=0)),
                ("digest", models.CharField(default="", max_length=64)),
                ("was_altered", models.BooleanField(default=False)),
                ("signature", models.CharField(default="", max_length=64)),
                ("key", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="BulkCancel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("query", models.TextField(default="")),
                ("task_ids", models.JSONField()),
                ("made_in", models.TextField(default="")),
                ("total", models.PositiveIntegerField()),
                ("actor", models.TextField()),
                ("address", models.TextField(default="")),
                ("reason", models.TextField(default="")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("confirmed_at", models.DateTimeField(null=True)),
                ("position", models.PositiveIntegerField(default=0)),
                ("unfolding", models.BooleanField(db_index=True, default=False)),
            ],
        ),
        migrations.CreateModel(
            name="InlineCalls",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("tool", models.TextField()),
                ("client", models.TextField()),
                ("declares_tasks", models.BooleanField(default=False)),
                ("declares_other_extensions", models.BooleanField(default=False)),
                ("last_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="JournalCursor",
            fields=[
                ("journal", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("position", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="OAuthValue",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=128)),
                ("value", models.TextField()),
                ("expires_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Outage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("task_id", models.TextField()),
                ("id_key", models.BigIntegerField()),
                ("scope", models.TextField(default="")),
                ("birth", models.TextField(default="")),
                (
                    "source",
                    models.TextField(
                        choices=[
                            ("gateway", "Through the gateway"),
                            ("list", "Listed by the server"),
                            ("api", "Followed by id"),
                            ("launch", "Run from Tasklens"),
                        ]
                    ),
                ),
                ("client", models.TextField(default="")),
                ("protocol", models.TextField(default="")),
                ("method", models.TextField(default="")),
                ("tool", models.TextField(default="")),
                ("preview", models.TextField(default="")),
                ("trace_id", models.TextField(default="")),
                ("status", models.TextField(default="")),
                ("status_message", models.TextField(default="")),
                ("progress", models.FloatField(null=True)),
                ("progress_total", models.FloatField(null=True)),
                ("progress_message", models.TextField(default="")),
                (
                    "outcome",
                    models.TextField(
                        choices=[
                            ("succeeded", "Succeeded"),
                            ("tool_error", "Tool error"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("lost", "Lost"),
                        ],
                        default="",
                    ),
                ),
                (
                    "result_kind",
                    models.TextField(
                        choices=[
                            ("value", "Value"),
                            ("tool_error", "Tool Error"),
                            ("empty", "Empty"),
                            ("rpc_error", "Rpc Error"),
                        ],
                        default="",
                    ),
                ),
                ("note", models.TextField(default="")),
                ("contradiction", models.TextField(default="")),
                (
                    "cancel",
                    models.TextField(
                        choices=[
                            ("requested", "Cancel requested"),
                            ("acknowledged", "Cancel acknowledged"),
                            ("confirmed", "Cancel confirmed"),
                            ("too_late", "Cancel too late"),
                            ("refused", "Cancel refused"),
                            ("ignored", "Cancel ignored"),
                            ("unreachable", "Cancel unanswered"),
                            ("unconfirmed", "Cancel unconfirmed"),
                        ],
                        default="",
                    ),
                ),
                ("cancel_may_work", models.BooleanField(default=False)),
                ("ttl", models.FloatField(null=True)),
                ("attention", models.PositiveSmallIntegerField(default=0)),
                ("evidence", models.JSONField(null=True)),
                ("snoozed_until", models.DateTimeField(null=True)),
                ("snooze_note", models.TextField(default="")),
                ("remote_created_at", models.DateTimeField(null=True)),
                ("remote_created_since", models.DateTimeField(null=True)),
                ("remote_created_firm", models.BooleanField(default=False)),
                ("first_seen_at", models.DateTimeField()),
                ("created_at", models.DateTimeField()),
                ("changed_at", models.DateTimeField()),
                ("checked_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("duration", models.FloatField(null=True)),
                ("end_margin", models.FloatField(default=0)),
                ("folded", models.TextField(default="")),
                ("is_pruned", models.BooleanField(default=False)),
                ("revision", models.PositiveIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Retention",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("payload_days", models.FloatField(null=True)),
                ("task_days", models.FloatField(null=True)),
                ("audit_days", models.FloatField(null=True)),
                ("due_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("span", models.IntegerField()),
                ("start", models.BigIntegerField()),
                ("tool", models.TextField()),
                ("figures", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Server",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64)),
                ("url", models.TextField()),
                ("address", models.TextField()),
                ("thresholds", models.JSONField(default=dict)),
                ("tool_thresholds", models.JSONField(default=dict)),
                ("privacy_rules", models.TextField(default="")),
                ("lent_to", models.JSONField(default=list)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("removed_at", models.DateTimeField(null=True)),
                ("protocol", models.TextField(default="")),
                ("software", models.TextField(default="")),
                ("capabilities", models.TextField(default="")),
                ("traffic_at", models.DateTimeField(null=True)),
                ("reached_at", models.DateTimeField(null=True)),
                ("problem", models.TextField(default="")),
                ("problem_since", models.DateTimeField(null=True)),
                ("paused_until", models.DateTimeField(null=True)),
                ("unobserved", models.PositiveBigIntegerField(default=0)),
                ("unobserved_cause", models.TextField(default="")),
                ("oauth", models.TextField(default="")),
                ("bearer", models.TextField(default="")),
                ("bearer_at", models.DateTimeField(null=True)),
                ("renew_at", models.DateTimeField(null=True)),
                ("oauth_problem", models.TextField(default="")),
                ("protected_resource", models.TextField(default="")),
                ("own_access", models.TextField(default="")),
                ("survey_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("survey_leased_until", models.DateTimeField(null=True)),
                ("check_asked_at", models.DateTimeField(null=True)),
                ("checked_at", models.DateTimeField(null=True)),
                ("check_trouble", models.TextField(default="")),
                ("check_problem", models.TextField(default="")),
                ("has_listed", models.BooleanField(default=False)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("tool", models.TextField()),
                ("status", models.TextField()),
                ("outcome", models.TextField()),
                ("count", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="TaskEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                (
                    "kind",
                    models.TextField(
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
                        ]
                    ),
                ),
                ("status", models.TextField(default="")),
                ("progress", models.FloatField(null=True)),
                ("progress_total", models.FloatField(null=True)),
                ("message", models.TextField(default="")),
                ("raw", models.TextField(default="")),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Tool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("folded", models.TextField(db_index=True)),
                ("offered", models.BooleanField(default=False)),
                ("description", models.TextField(default="")),
                ("mode", models.TextField(default="")),
                ("input_schema", models.TextField(default="")),
                ("durations", models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="Agent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64)),
                ("key_hash", models.CharField(max_length=64, unique=True)),
                ("key_ending", models.CharField(max_length=4)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires_at", models.DateTimeField(null=True)),
                ("revoked_at", models.DateTimeField(null=True)),
                ("seen_at", models.DateTimeField(null=True)),
            ],
            options={
                "ordering": ["name"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("revoked_at", None)), fields=("name",), name="one_agent_a_name"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="AgentSession",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("scope", models.TextField()),
                ("client", models.TextField()),
                ("declares_tasks", models.BooleanField()),
                ("declares_other_extensions", models.BooleanField()),
                ("used_at", models.DateTimeField(db_index=True)),
                (
                    "agent",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, to="tasks_bridge.agent"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_index=True)),
                ("actor", models.TextField()),
                ("address", models.TextField(default="")),
                ("action", models.TextField()),
                ("server", models.TextField(default="")),
                ("task", models.BigIntegerField(null=True)),
                ("target", models.TextField(default="")),
                ("reason", models.TextField(default="")),
                ("result", models.TextField(default="")),
                ("detail", models.TextField(default="")),
                ("digest", models.CharField(max_length=64)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["actor", "id"], name="audit_by_actor"),
                    models.Index(fields=["action", "id"], name="audit_by_action"),
                    models.Index(fields=["server", "id"], name="audit_by_server"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Payload",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="tasks_bridge.task",
                    ),
                ),
                ("arguments", models.TextField(default="")),
                ("input_requests", models.TextField(default="")),
                ("error", models.TextField(default="")),
                ("result", models.TextField(default="")),
            ],
        ),
        migrations.CreateModel(
            name="SearchEntry",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="tasks_bridge.task",
                    ),
                ),
                ("text", models.TextField()),
                ("paths", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Watch",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="tasks_bridge.task",
                    ),
                ),
                ("wire_id", models.TextField()),
                ("access", models.TextField(default="")),
                ("identity", models.TextField(default="")),
                ("is_creators", models.BooleanField(default=False)),
                ("session_closed", models.BooleanField(default=False)),
                ("trial_access", models.TextField(default="")),
                ("trial_identity", models.TextField(default="")),
                ("poll_at", models.DateTimeField(db_index=True)),
                ("leased_until", models.DateTimeField(null=True)),
                ("poll_hint", models.FloatField(null=True)),
                ("doubt_at", models.DateTimeField(null=True)),
                ("asked_at", models.DateTimeField(null=True)),
                ("checked_at", models.DateTimeField(null=True)),
                ("remote_updated_at", models.DateTimeField(null=True)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("failing_since", models.DateTimeField(null=True)),
                ("trouble", models.TextField(default="")),
                ("problem", models.TextField(default="")),
                ("gone_since", models.DateTimeField(null=True)),
                ("result_attempts", models.PositiveIntegerField(default=0)),
                ("possible_error", models.TextField(default="")),
                ("ignores_cancel", models.BooleanField(default=False)),
                ("cancel_at", models.DateTimeField(null=True)),
                ("progress_token", models.TextField(default="")),
                ("input_digest", models.TextField(default="")),
                ("input_key", models.TextField(default="")),
                ("waiting_since", models.DateTimeField(null=True)),
                ("resumed_at", models.DateTimeField(null=True)),
                ("waited", models.FloatField(default=0)),
                ("agent_seen_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.AddField(
            model_name="task",
            name="agent",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="tasks",
                to="tasks_bridge.agent",
            ),
        ),
        migrations.AddField(
            model_name="task",
            name="rerun_of",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="reruns",
                to="tasks_bridge.task",
            ),
        ),
        migrations.CreateModel(
            name="Action",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.TextField(choices=[("cancel", "Cancel"), ("answer", "Answer"), ("launch", "Launch")])),
                ("actor", models.TextField()),
                ("address", models.TextField(default="")),
                ("reason", models.TextField(default="")),
                ("params", models.TextField(default="")),
                ("summary", models.JSONField(default=dict)),
                ("state", models.TextField()),
                ("detail", models.TextField(default="")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("changed_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("due_at", models.DateTimeField(null=True)),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                (
                    "bulk",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="actions",
                        to="tasks_bridge.bulkcancel",
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="actions",
                        to="tasks_bridge.task",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Pulse",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("role", models.TextField()),
                ("node", models.TextField()),
                ("at", models.DateTimeField()),
                ("problem", models.TextField(default="")),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("role", "node"), name="one_pulse_a_part")],
            },
        ),
        migrations.AddField(
            model_name="task",
            name="server",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="tasks",
                to="tasks_bridge.server",
            ),
        ),
        migrations.AddConstraint(
            model_name="server",
            constraint=models.UniqueConstraint(
                condition=models.Q(("removed_at", None)), fields=("name",), name="one_server_a_name"
            ),
        ),
        migrations.AddField(
            model_name="rollup",
            name="server",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, to="tasks_bridge.server"
            ),
        ),
        migrations.AddField(
            model_name="oauthvalue",
            name="server",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="tasks_bridge.server"),
        ),
        migrations.AddField(
            model_name="inlinecalls",
            name="server",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="inline_calls",
                to="tasks_bridge.server",
            ),
        ),
        migrations.AddField(
            model_name="agentsession",
            name="server",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, to="tasks_bridge.server"
            ),
        ),
        migrations.AddField(
            model_name="action",
            name="server",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.PROTECT, to="tasks_bridge.server"
            ),
        ),
        migrations.AddField(
            model_name="tally",
            name="agent",
            field=models.ForeignKey(
                db_index=False, null=True, on_delete=django.db.models.deletion.CASCADE, to="tasks_bridge.agent"
            ),
        ),
        migrations.AddField(
            model_name="tally",
            name="server",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, to="tasks_bridge.server"
            ),
        ),
        migrations.AddField(
            model_name="taskevent",
            name="task",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="events", to="tasks_bridge.task"
            ),
        ),
        migrations.AddField(
            model_name="tool",
            name="server",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="tools",
                to="tasks_bridge.server",
            ),
        ),
        migrations.AddField(
            model_name="watch",
            name="server",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="watches", to="tasks_bridge.server"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["id_key"], name="task_identity"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["created_at", "id"], name="task_newest"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["changed_at", "id"], name="task_changed"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["server", "created_at", "id"], name="task_by_server"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["agent", "created_at", "id"], name="task_by_agent"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["tool", "created_at", "id"], name="task_by_tool"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["outcome", "created_at", "id"], name="task_by_outcome"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("attention__gt", 0)), fields=["created_at", "id"], name="task_attention"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(condition=models.Q(("ended_at__isnull", False)), fields=["ended_at"], name="task_ended"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False), ("is_pruned", False)),
                fields=["ended_at"],
                name="task_unpruned",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("duration__isnull", False)), fields=["duration", "id"], name="task_duration"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("cancel__gt", "")), fields=["cancel", "created_at"], name="task_by_cancel"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("snoozed_until__isnull", False)), fields=["snoozed_until"], name="task_snoozed"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("rerun_of__isnull", False)), fields=["rerun_of"], name="task_reruns"
            ),
        ),
        migrations.AddConstraint(
            model_name="rollup",
            constraint=models.UniqueConstraint(fields=("span", "start", "server", "tool"), name="one_rollup_a_span"),
        ),
        migrations.AddConstraint(
            model_name="oauthvalue",
            constraint=models.UniqueConstraint(fields=("server", "key"), name="one_oauth_value_a_key"),
        ),
        migrations.AddConstraint(
            model_name="inlinecalls",
            constraint=models.UniqueConstraint(fields=("server", "tool", "client"), name="one_row_a_caller"),
        ),
        migrations.AddConstraint(
            model_name="agentsession",
            constraint=models.UniqueConstraint(fields=("scope", "server", "agent"), name="one_client_a_session"),
        ),
        migrations.AddIndex(
            model_name="action",
            index=models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="action_due"),
        ),
        migrations.AddIndex(
            model_name="tally",
            index=models.Index(fields=["server", "tool"], name="tally_by_tool"),
        ),
        migrations.AddConstraint(
            model_name="tool",
            constraint=models.UniqueConstraint(fields=("server", "name"), name="one_tool_a_name"),
        ),
    ]
