from allauth.account.views import LoginView
from django.contrib.auth.decorators import login_not_required
from django.urls import path

from dashboard.api.urls import urls as api_urls
from dashboard.pages import (
    account,
    agents,
    audit,
    bulk,
    chrome,  # noqa: F401 - registers the regions that every page has
    errors,
    health,
    overview,
    runs,
    server_dialogs,
    servers,
    task_dialogs,
    task_list,
    task_page,
)

urlpatterns = [
    path("", overview.overview, name="overview"),
    path("tasks", task_list.task_list, name="tasks"),
    path("tasks/suggestions", task_list.suggestions),
    path("tasks/follow", task_dialogs.follow),
    path("tasks/<int:pk>", task_page.task_page, name="task"),
    path("tasks/<int:pk>/events", task_page.all_events),
    path("tasks/<int:pk>/events/<int:event>", task_page.raw_message),
    path("tasks/<int:pk>/<slug:part>.json", task_page.payload),
    path("tasks/<int:pk>/cancel", task_dialogs.cancel),
    path("tasks/<int:pk>/snooze", task_dialogs.snooze),
    path("tasks/<int:pk>/wake", task_dialogs.wake),
    path("tasks/<int:pk>/give-up", task_dialogs.give_up),
    path("tasks/<int:pk>/answer", task_dialogs.answer),
    path("tasks/<int:pk>/rerun", runs.rerun),
    path("views/save", task_list.save_view),
    path("views/<int:pk>/delete", task_list.delete_view),
    path("cancels", bulk.bulk_list),
    path("cancels/draft", bulk.draft),
    path("cancels/<int:pk>", bulk.bulk_page),
    path("cancels/<int:pk>/confirm", bulk.confirm),
    path("runs/<int:pk>", runs.run_page, name="run"),
    path("runs/<int:pk>/answer", runs.answer),
    path("servers", servers.server_list),
    path("add-server", server_dialogs.add),
    path("servers/<name>", servers.server_page),
    path("servers/<name>/edit", server_dialogs.edit),
    path("servers/<name>/thresholds", server_dialogs.thresholds),
    path("servers/<name>/check", server_dialogs.check),
    path("servers/<name>/remove", server_dialogs.remove),
    path("servers/<name>/run", runs.run_tool),
    path("agents", agents.agent_list),
    path("add-agent", agents.add),
    path("agents/<name>/key", agents.replace_key),
    path("agents/<name>/revoke", agents.revoke),
    path("audit", audit.audit_log),
    path("account", account.account, name="account"),
    path("login", login_not_required(LoginView.as_view()), name="account_login"),
    path("login/<int:user_id>/<token>", account.sign_in_by_link, name="sign-in-link"),
    path("logout", account.sign_out),
    path("healthz", health.alive),
    path("readyz", health.ready),
    path("api/v1/", api_urls),
]

handler400 = errors.bad_request
handler404 = errors.not_found
handler500 = errors.server_error
