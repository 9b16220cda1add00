from django.apps import AppConfig


class TasksBridgeConfig(AppConfig):
    name = "tasks_bridge"
    verbose_name = "Tasks bridge"
