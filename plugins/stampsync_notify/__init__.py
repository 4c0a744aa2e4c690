"""The `apprise` and `webhook` notifiers. Building one only checks its settings; the libraries load when it sends."""

from stampsync.plugin import Notifiers, hookimpl
from stampsync_notify.services import Services
from stampsync_notify.webhook import Webhook


@hookimpl
def stampsync_notifiers() -> Notifiers:
    return {"apprise": Services.from_settings, "webhook": Webhook}
